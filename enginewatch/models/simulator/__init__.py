"""Synthetic fleets and flights with ground truth."""
