"""Late labels: the events that wait for them, and how the two find each other."""
