"""Converts corpora to tokenized examples, epochs and batches."""
