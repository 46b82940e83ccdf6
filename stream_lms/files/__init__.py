"""Users' files and recorded streams, as sources for the engine."""
