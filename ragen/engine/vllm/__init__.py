"""Sampling with vLLM: in this cluster's own replicas, or on running servers."""
