"""Predicts labels, computes metrics and compares models."""
