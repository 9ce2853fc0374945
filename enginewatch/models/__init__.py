"""Estimators and their training, physical relations, engine types and the simulators."""
