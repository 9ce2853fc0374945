"""ACARS engine reports: envelope parsing, block reassembly and report parsing."""
