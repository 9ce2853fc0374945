"""Kafka: topics, the exactly-once stages, and publishing."""
