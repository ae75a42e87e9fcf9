"""References to bytes: files on disk, on the hub, at a URL or in Ollama. Start at locate.py."""
