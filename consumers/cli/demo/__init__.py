"""`stream-lms demo`."""
