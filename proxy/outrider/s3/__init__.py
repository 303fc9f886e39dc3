"""The S3 protocol, with no I/O."""
