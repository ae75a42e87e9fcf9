"""Keeps the miner from trusting its reading of a tree that nobody has looked at. See docs/table.md.

refusals.py      the places where a function can refuse a model, their fingerprints, and the code before each
loading_path.py  which of those a model may meet, and which are new
reviewed.py      the fingerprints of the builds that were looked at
reviewer.py      mines a tree with all of these, and doubts the facts that the extractors lose
"""
