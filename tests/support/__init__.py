"""Makers of test files, and a stand-in for the hub."""
