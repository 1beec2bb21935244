"""The data types that every layer shares: turns, records, events and mood."""
