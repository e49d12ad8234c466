"""Research features. They depend on the core, which reaches them only through the hooks of `ragen.extensions`."""
