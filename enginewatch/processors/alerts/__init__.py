"""Converts events to alert lines: the alert life cycle and the alert text."""
