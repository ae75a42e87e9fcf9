"""Asks a runtime on this machine what it supports, and whether it loads a model."""
