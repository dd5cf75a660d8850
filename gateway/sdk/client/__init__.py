"""The Python client: `client` holds the link and the requests, `view` what came over it, `tokens` the token."""
