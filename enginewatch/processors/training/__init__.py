"""Builds training datasets and model bundles from reports and frames."""
