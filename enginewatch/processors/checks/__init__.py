"""Checks that reports and frames share: operating limits, and the diagnosis of a shift."""
