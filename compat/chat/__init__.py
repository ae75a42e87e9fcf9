"""Renders chat templates. A template is untrusted code, so it runs under limits in a child process."""
