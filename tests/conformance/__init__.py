"""Compares verdicts with what real llama.cpp builds do. Run it with `make conformance`."""
