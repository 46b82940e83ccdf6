"""The long-running process: Kafka, Prometheus and the command line."""
