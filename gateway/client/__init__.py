"""The Python client. `client` is its interface, and `connection` keeps a socket open and repeats requests over it."""
