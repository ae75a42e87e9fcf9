"""Results to text, JSON, Markdown, JUnit XML, CSV and HTML."""
