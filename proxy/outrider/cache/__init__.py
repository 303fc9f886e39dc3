"""Which version a key has, and which of its bytes are held. Knows nothing of formats or scans."""
