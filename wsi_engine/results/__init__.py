"""One slide's store, record and pictures."""
