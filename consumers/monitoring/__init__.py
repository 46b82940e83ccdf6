"""Logs, health checks and Prometheus metrics."""
