"""Input file readers, shared by all commands that take files. `formats.py` lists the formats."""
