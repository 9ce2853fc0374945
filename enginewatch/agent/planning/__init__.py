"""Removal and wash planning, and the monthly reliability report."""
