"""Keys for tokens, and checking a token's signature (RFC 7515).

PyJWT's algorithms do the cryptography. Its `decode` would make a connect over a fifth dearer.
"""

import re
from base64 import urlsafe_b64encode
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from jwt.utils import base64url_decode, base64url_encode

from gateway.protocol import json
from gateway.protocol.errors import BadRequest, Misconfigured
from gateway.protocol.tokens import check_secret

_LONGEST_HEADER = 8192
_RSA_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_CURVE_ALGORITHMS = {"secp256r1": ("ES256",), "secp384r1": ("ES384",), "secp521r1": ("ES512",)}
_IMPLEMENTATIONS = jwt.algorithms.get_default_algorithms()
_IMPLEMENTATIONS |= dict.fromkeys(["Ed25519", "Ed448"], _IMPLEMENTATIONS["EdDSA"])  # the names of RFC 9864
_TYPES = "jwt", "at+jwt"
"""An issuer signs tokens for other purposes with the same keys, such as logout+jwt (RFC 8725, 3.11)."""
_SHAPE = re.compile(r"(([\w-]+={0,2})\.[\w-]+={0,2})\.([\w-]*={0,2})", re.ASCII)
"""Python's base64 skips other characters. Some issuers add padding."""


class Key(NamedTuple):
    material: Any
    algorithms: tuple[str, ...]
    """The key decides them, never the token."""


class SignedToken(NamedTuple):
    """Nothing in it is to be believed yet."""

    algorithm: str
    key_id: str | None
    signed: bytes
    signature: bytes

    def read_claims(self, keys: list[Key]) -> dict[str, object]:
        """Refuses the token unless one of the keys signed it."""
        for material, algorithms in keys:
            if self.algorithm not in algorithms:
                raise BadRequest(f'Bad token: its "alg" must be {" or ".join(algorithms)}, to suit the key.')
            if _IMPLEMENTATIONS[self.algorithm].verify(self.signed, material, self.signature):
                return _read_object(self.signed.partition(b".")[2], "claims")
        raise BadRequest("Bad token: Signature verification failed.")


def parse_token(token: str) -> SignedToken:
    if parts := _SHAPE.fullmatch(token):
        signed, header, signature = parts.groups()
        if len(header) > _LONGEST_HEADER:
            raise BadRequest(f"Bad token: its header is longer than {_LONGEST_HEADER} bytes.")
        algorithm, key_id = _read_header(header)
        with suppress(ValueError):
            decoded = base64url_decode(signature)
            if signature.encode() in (base64url_encode(decoded), urlsafe_b64encode(decoded)):  # no spare bit is set
                return SignedToken(algorithm, key_id, signed.encode(), decoded)
    raise BadRequest("Bad token: a JWT has three parts in base64url, with dots between them.")


def secret_key(secret: str, variable: str) -> Key:
    check_secret(secret, variable)
    try:
        return Key(_IMPLEMENTATIONS["HS256"].prepare_key(secret), ("HS256",))
    except jwt.InvalidKeyError:
        raise Misconfigured(f"{variable} holds a public key. Set it as GATEWAY_JWT_PUBLIC_KEY.") from None


def pem_key(pem: str) -> Key:
    try:
        if key := _public_key(load_pem_public_key(pem.encode())):
            return key
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise Misconfigured("GATEWAY_JWT_PUBLIC_KEY is not an RSA, NIST curve or EdDSA public key in PEM form.")


def published_keys(jwks: bytes) -> dict[str | None, Key]:
    """The keys of a JWKS that can check tokens, by id. An empty set withdraws the last key."""
    listed, keys = json.decode_value(jwks)["keys"], dict[str | None, Key]()
    if not isinstance(listed, list):
        raise ValueError('Its "keys" is not a list.')
    for entry in listed:
        with suppress(jwt.PyJWTError):  # a kind of key that is unknown here must not hide the others
            # PyJWT would refuse the names of RFC 9864, and needs no "alg" for those keys.
            key = _public_key(jwt.PyJWK(entry, "EdDSA" if entry.get("kty") == "OKP" else None).key)
            if key and entry.get("use", "sig") == "sig" and "verify" in entry.get("key_ops", ["verify"]):
                keys[entry.get("kid")] = _restrict(key, entry.get("alg"))
    return keys | {None: next(iter(keys.values()))} if len(keys) == 1 else keys  # a token need not name the only key


def _restrict(key: Key, algorithm: str | None) -> Key:
    """Leaves only the algorithm that the key was published for, under any of its names."""
    if not algorithm:
        return key
    wanted = _IMPLEMENTATIONS.get(algorithm)
    return Key(key.material, tuple(name for name in key.algorithms if _IMPLEMENTATIONS[name] is wanted))


def _public_key(material: object) -> Key | None:
    """None if no token can be checked with it."""
    if isinstance(material, rsa.RSAPublicKey):
        return Key(material, _RSA_ALGORITHMS)
    if isinstance(material, ec.EllipticCurvePublicKey) and material.curve.name in _CURVE_ALGORITHMS:
        return Key(material, _CURVE_ALGORITHMS[material.curve.name])
    if isinstance(material, ed25519.Ed25519PublicKey):
        return Key(material, ("EdDSA", "Ed25519"))
    if isinstance(material, ed448.Ed448PublicKey):
        return Key(material, ("EdDSA", "Ed448"))
    return None


@lru_cache(maxsize=64)
def _read_header(encoded: str) -> tuple[str, str | None]:
    header = _read_object(encoded, "header")
    algorithm, key_id = header.get("alg"), header.get("kid", "")
    if "crit" in header:
        raise BadRequest('Bad token: its "crit" asks for an extension, and the gateway has none.')
    if not isinstance(algorithm, str) or not isinstance(key_id, str):
        raise BadRequest('Bad token: its "alg" and "kid" must be text.')
    if str(header.get("typ", "JWT")).lower().removeprefix("application/") not in _TYPES:
        raise BadRequest('Bad token: its "typ" must be JWT or at+jwt, if it has one.')
    return algorithm, key_id or None


def _read_object(encoded: str | bytes, what: str) -> dict[str, object]:
    try:
        if isinstance(value := json.decode_value(base64url_decode(encoded)), dict):
            return value
    except (ValueError, RecursionError):
        pass
    raise BadRequest(f"Bad token: its {what} must be a JSON object.")
