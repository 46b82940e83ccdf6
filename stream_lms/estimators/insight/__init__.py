"""A model as people ask about it: what matters, which keys do worst, and how it shows."""
