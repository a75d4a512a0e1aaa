"""Many slides together: their cases, manifests, reviews and tables."""
