"""Models on prefix trees: loading, packing, attention, log-probs and values."""
