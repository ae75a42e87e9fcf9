"""How headers, facts, results and runs are stored. A command uses it through cache.py."""
