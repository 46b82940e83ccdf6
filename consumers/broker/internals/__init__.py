"""The only place that touches kafka-python's private names, relying on its version pin."""
