"""Formatting, ranking, plots and templates shared by the console, the report and the terminal."""
