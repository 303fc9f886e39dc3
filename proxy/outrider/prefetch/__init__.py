"""Learning what a scan reads next, and fetching it first."""
