"""The speed benchmark. Run `python -m benchmarks.speed --help` for its usage."""
