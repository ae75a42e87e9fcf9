"""Rules for the file itself: its container, its table of tensors and the names in its header."""
