"""The GPU check: RAGEN's CUDA paths, tried and timed on a machine that may be offline. See docs/gpu-check.md."""
