"""The monitor: a pure function of its messages and state, with no I/O and no clock access."""
