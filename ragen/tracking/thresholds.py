"""The values at which a run warns on the console, and the viewer's health checks warn too."""

MANY_TRUNCATED = 0.05
"""The share of one tag's replies that are cut off at `response_length`."""
ROUNDING_GAP = {"float32": 1e-3, "bfloat16": 0.05}
"""By dtype, the mean gap between the engine's log-probs and the trainer's that rounding can explain."""
