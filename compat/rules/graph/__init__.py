"""Models that load and then die: while the graph is built, or on its first run."""
