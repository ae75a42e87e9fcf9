"""One module per database format version."""
