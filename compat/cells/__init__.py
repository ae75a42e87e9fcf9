"""The one way through a check: a model, a runtime and a launch make a cell, which gets a result.

A command opens a `Session`, and hands it subjects: of references, of entries, or of a plan.
"""
