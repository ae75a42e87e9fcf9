"""`check` and `inspect`, and what an upgrade changes."""
