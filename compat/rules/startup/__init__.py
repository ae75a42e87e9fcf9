"""Whether a model and the flags together give a context, and whether the server can then answer."""
