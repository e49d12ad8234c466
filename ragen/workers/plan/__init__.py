"""The memory plan: what a run holds in each phase of a step, and the fastest settings with which that fits."""
