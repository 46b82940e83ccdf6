"""What a run remembers, and how it is stored."""
