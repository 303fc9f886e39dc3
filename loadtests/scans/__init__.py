"""Real engines' scans, directly and through the sidecar. Each suite is a module with WORKLOADS."""
