"""Basis functions that the default model chooses for itself, from what its errors depend on."""
