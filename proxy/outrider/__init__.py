"""Outrider: an S3 sidecar that makes the first scan of a table several times faster."""
