"""Rules for the launch around a model: the start-up, the requests, drafting and memory."""
