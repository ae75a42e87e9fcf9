"""Finds the build, release or installed program that a name means, and serves the `runtimes` commands."""
