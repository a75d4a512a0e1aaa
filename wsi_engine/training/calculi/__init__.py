"""Training the `calculi` model, which learns from labelled candidates."""
