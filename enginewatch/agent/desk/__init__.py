"""The alert workflow: consumes the monitor's output, manages cases, and runs time-based checks."""
