"""The viewer of run folders, and play in the browser."""
