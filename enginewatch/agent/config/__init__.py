"""Settings: their tables, defaults and validation."""
