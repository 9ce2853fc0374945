"""The implementation of `enginewatch evaluate`."""
