"""The scan engine: a Query, a position and layouts become orders. No I/O and no clock."""
