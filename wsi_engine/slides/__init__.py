"""Finding, opening and resampling slides."""
