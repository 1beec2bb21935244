"""The corpus format, and the public and written corpora in it."""
