"""How a row moves the weights."""
