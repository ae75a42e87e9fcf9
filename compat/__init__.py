"""Tell whether a GGUF model will load on a runtime build. The Python API is `ggufcheck.pipeline`."""
