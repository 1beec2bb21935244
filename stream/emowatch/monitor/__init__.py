"""The synchronous core, which scores batches of records and saves the results atomically."""
