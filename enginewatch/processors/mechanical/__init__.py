"""Trends of oil pressure, oil temperature, vibration and oil consumption."""
