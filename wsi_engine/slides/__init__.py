"""Finding, opening and reading slides."""
