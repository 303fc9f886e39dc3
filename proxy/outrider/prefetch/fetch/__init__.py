"""Orders to fills: the pool, footers and listings."""
