"""Benchmarks and load tests. README.md says how to run each."""
