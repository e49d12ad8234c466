"""Many runs at once: ablations and Hydra's sweeps, their jobs, and the comparison of their results."""
