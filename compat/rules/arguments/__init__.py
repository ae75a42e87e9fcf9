"""Rules for the words of a command line: whether a build's parser takes them, and what it makes of them."""
