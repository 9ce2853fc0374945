"""Health classification and remaining-life estimation: the paper's methods and the served causal model."""
