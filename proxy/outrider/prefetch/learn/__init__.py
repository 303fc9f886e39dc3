"""Reads to a Query: columns, filter, partitions, file order and splits. No I/O and no clock."""
