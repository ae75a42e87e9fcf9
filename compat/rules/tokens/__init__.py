"""Rules for the vocabulary, the special tokens and the chat template."""
