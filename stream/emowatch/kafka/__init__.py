"""Kafka configuration, administration, producing and record decoding."""
