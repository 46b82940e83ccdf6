"""The consumer's loop: follow the group, learn, checkpoint."""
