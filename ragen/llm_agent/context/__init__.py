"""What the context manager is made of: chat templates, memory, and the form that replies must take."""
