"""Plain array functions."""
