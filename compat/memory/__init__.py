"""Estimates the bytes that a launch needs on each device, and knows the machine. Start at estimate.py."""
