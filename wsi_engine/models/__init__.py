"""The models and their file."""
