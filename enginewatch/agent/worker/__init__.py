"""The live worker: its two steps, its Faust application, and its metrics and health."""
