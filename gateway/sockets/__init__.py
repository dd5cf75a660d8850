"""Client connections: WebSocket, authentication, requests and writing."""
