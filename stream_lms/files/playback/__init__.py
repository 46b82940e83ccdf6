"""A replay: feeding a file to the engine, and keeping what comes out."""
