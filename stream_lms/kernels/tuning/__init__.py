"""What a model chooses for itself, from its own errors."""
