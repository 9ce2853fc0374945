"""Converts raw messages to ordered, deduplicated reports and frames."""
