"""Real servers, processes and sockets for the tests."""
