"""Command lines, sweep plans and logs, from text to what they say. Opens no file."""
