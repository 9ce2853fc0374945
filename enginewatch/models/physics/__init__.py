"""Physical relations that need no training: atmosphere, gas path, influence coefficients and power."""
