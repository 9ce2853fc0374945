"""Baseline models: the expected readings of a healthy engine, given N1 and air data."""
