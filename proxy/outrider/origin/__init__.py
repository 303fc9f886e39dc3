"""HTTP out: credentials, signing, retries and hedging."""
