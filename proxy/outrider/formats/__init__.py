"""Bytes to layouts and file lists: Parquet, Iceberg and Delta."""
