"""What the context manager is made of: chat templates, prompts, memory, and the form that replies must take."""
