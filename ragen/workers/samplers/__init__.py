"""A sampler is an engine together with what keeps its weights up to date."""
