"""Parsers and base classes for configuration files and values."""
