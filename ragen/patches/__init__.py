"""The few changes made to libraries. Each module gives its reason, and has a test."""
