"""What users do with the database: `scan`, `models`, `query` and `db`."""
