"""Messages, outputs, events, channels and settings. Importing this package does not load numba."""
