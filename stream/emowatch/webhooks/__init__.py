"""Delivery of alerts to HTTP receivers."""
