"""Defines, loads and evaluates alert rules."""
