"""The sidecar alone, under loads that are made for it."""
