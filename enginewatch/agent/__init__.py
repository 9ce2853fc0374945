"""All input and output: the command line, the Python API, files, Kafka, metrics and settings."""
