"""From a tenant's channels to the sockets that may hear them."""
