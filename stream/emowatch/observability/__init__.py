"""Prometheus metrics and logging configuration."""
