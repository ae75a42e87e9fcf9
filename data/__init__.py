"""What each runtime build supports, as JSON. See docs/table.md."""
