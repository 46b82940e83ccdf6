"""Basis functions, as River transformers."""
