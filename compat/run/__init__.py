"""`run`: checks a command, starts it, and records what became of it."""
