"""The parts of `python -m benchmarks.step`. Each that is timed runs alone, and prints JSON as its last line."""
