"""Times each SDK method, HTTP call, command and client request."""
