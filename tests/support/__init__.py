"""Real programs, stand-ins and clients that the tests share."""
