"""Converts CSV, Excel and Parquet tables to reports or frames in time order."""
