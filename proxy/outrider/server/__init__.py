"""HTTP in: the read path, forwarding, access and the admin port."""
