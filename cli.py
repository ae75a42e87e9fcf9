"""Run ggufcheck from a checkout in which `make setup` has been run: `.venv/bin/python cli.py --help`."""

from ggufcheck.commands import main

if __name__ == "__main__":
    main()
