"""Per-aircraft state: the in-memory store, serialization, and migration from earlier formats."""
