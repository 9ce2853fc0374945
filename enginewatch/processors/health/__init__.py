"""Estimates EGT margin, health class and remaining life from trends and open alerts."""
