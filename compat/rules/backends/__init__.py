"""What a launch's back end refuses, or leaves to the CPU."""
