"""What travels between backends, Redis, nodes and clients. No I/O happens here."""
