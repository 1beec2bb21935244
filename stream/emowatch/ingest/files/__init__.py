"""Reads records from JSON Lines, JSON, CSV and TSV files."""
