"""The checks: from a model's facts, a build's capabilities and a launch to findings.

Each subject has a folder of rules, registry.py lists them, and engine/ runs them. Rules read no files, and
hold no build numbers.
"""
