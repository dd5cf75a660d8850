"""An identity provider's JWKS, on loopback."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from tests.support.peer import make_token

NEW_KEY = {
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}


class KeyServer(ThreadingHTTPServer):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server = self.server
            server.fetches += 1
            with suppress(OSError):
                # As Cloudflare's filter does.
                self.send_response(403 if "Python" in self.headers["User-Agent"] else server.status)
                self.send_header("Location", "/moved")
                self.end_headers()
                while not server.finishing.wait(0.1):
                    self.wfile.write(b" ")  # so that no single read times out
                self.wfile.write(server.junk or json.dumps({"keys": [*map(server.describe, server.keys)]}).encode())

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.keys, self.fetches, self.junk, self.status = {}, 0, None, 200
        self.url = f"http://127.0.0.1:{self.server_port}/keys"
        self.finishing = threading.Event()
        self.finishing.set()
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def __exit__(self, *_):
        self.finishing.set()
        self.shutdown()
        self.server_close()

    def describe(self, name):
        return jwt.algorithms.ECAlgorithm.to_jwk(self.keys[name].public_key(), as_dict=True) | {"kid": name}

    def token(self, name, published=True):
        key = NEW_KEY["ES256"]()
        key = self.keys.setdefault(name, key) if published else key
        return make_token("keyed", "ada", key, "ES256", {"kid": name}, iss="idp")
