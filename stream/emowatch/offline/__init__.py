"""Scores files and backtests rules without a server."""
