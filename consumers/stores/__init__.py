"""Where state is kept, and the commands that work on it."""
