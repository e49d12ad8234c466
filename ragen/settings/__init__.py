"""The typed config schema and its checks."""
