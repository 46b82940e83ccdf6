"""What an engine says about itself: its status, its summary and its notices."""
