"""Converts input from Kafka, HTTP and files to validated records."""
