"""Formats the Markdown tables of docs/speed.md. A table without rows is an empty string."""


def format_timings(timings):
    """Return the throughput table of `timings`, which maps (row name, core count) to a `Timing`."""
    return _format_table(
        ["workload", "cores", "turns", "turns per second", "CPU per turn, µs", "startup, s", "peak MiB"],
        [
            [
                name,
                str(core_count),
                f"{timing.turn_count:,}",
                f"{timing.rate:,.{int(timing.rate < 100)}f}",
                f"{timing.cpu_seconds_per_turn * 1e6:,.0f}",
                _format_optional(timing.startup_seconds, ".2f"),
                _format_optional(timing.peak_memory_mib, ",.0f"),
            ]
            for (name, core_count), timing in timings.items()
        ],
    )


def format_latencies(timings):
    """Return the table of those `timings` that have latencies."""
    return _format_table(
        ["workload, at half of its throughput", "turns per second", "p50, ms", "p99, ms"],
        [
            [
                name,
                f"{timing.arrival_rate:,.0f}",
                f"{timing.p50_seconds * 1e3:.0f}",
                f"{timing.p99_seconds * 1e3:.0f}",
            ]
            for (name, _), timing in timings.items()
            if timing.arrival_rate
        ],
    )


def format_ratios(ratios):
    """Return the table of `ratios`, which maps a description to a value."""
    return _format_table(
        ["comparison", "ratio"],
        [[description, f"{ratio:.{2 if ratio < 10 else 0}f}×"] for description, ratio in ratios.items()],
    )


def _format_table(header, rows):
    if not rows:
        return ""
    header_line, *row_lines = (f"| {' | '.join(cells)} |\n" for cells in (header, *rows))
    return header_line + "|---" * len(header) + "|\n" + "".join(row_lines)


def _format_optional(value, format_spec):
    return "" if value is None else format(value, format_spec)
