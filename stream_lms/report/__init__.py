"""The HTML page that describes a replay."""
