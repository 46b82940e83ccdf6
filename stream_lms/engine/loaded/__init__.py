"""Stored models, opened to predict and learn from Python or the server."""
