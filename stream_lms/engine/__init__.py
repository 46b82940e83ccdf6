"""Batches in; predictions, rejects and state out. No I/O."""
