"""Commands and flags to a `Launch`: parse.py reads a `Command`, and flags.py its flags."""
