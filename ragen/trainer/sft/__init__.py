"""Supervised fine-tuning: the step, and the sources of its demonstrations."""
