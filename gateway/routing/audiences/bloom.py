"""A small Bloom filter, which keeps things that are used only once out of a cache."""

from collections.abc import Hashable

from bitarray import bitarray

_BITS = 1 << 17
_KEYS = _BITS // 16
"""It starts anew after so many, by when it takes 1.4% of new keys for known."""


class SeenBefore:
    __slots__ = ("_bits", "_count")

    def __init__(self) -> None:
        self._bits = bitarray()
        self._count = _KEYS

    def check_and_add(self, key: Hashable) -> bool:
        if self._count == _KEYS:
            self._bits, self._count = bitarray(_BITS), 0
        rest, first = divmod(hash(key), _BITS)
        if self._bits[first] and self._bits[rest % _BITS]:
            return True
        self._bits[first] = self._bits[rest % _BITS] = 1
        self._count += 1
        return False
