"""The HTML report and the terminal summary of `replay` and `demo`."""
