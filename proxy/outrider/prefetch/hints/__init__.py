"""The JSON and filter text of a hint, as a Query. No I/O."""
