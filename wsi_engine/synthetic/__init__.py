"""Generated tissue and slides. They test the machinery, and say nothing about accuracy."""
