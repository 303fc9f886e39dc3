"""What `outrider demo` and the benchmarks need: sample data, and a store with S3's latency."""
