"""Speed and memory benchmarks of a training step, for RAGEN and its peers."""
