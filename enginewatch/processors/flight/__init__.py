"""Continuous engine data: preprocessing, snapshots and in-flight detectors."""
