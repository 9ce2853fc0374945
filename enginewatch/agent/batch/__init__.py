"""Batch processing without a broker: replay, training, coverage checks and simulation."""
