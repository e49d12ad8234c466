"""Models behind an HTTP API, which take and give text. An SDK loads only when an engine is built."""
