"""Recursive filters, as compiled in-place update steps."""
