"""A runtime's name to a target: builds, releases and installed programs. Also `runtimes`."""
