"""Implements the `simulate` commands that use AESim. It requires JAX, so only those commands import it."""
