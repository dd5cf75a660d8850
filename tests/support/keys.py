"""Searching Redis for a text."""


def keys_with(client, tenant, text):
    """Reads each of the tenant's keys whole, and returns the kinds of those that hold the text, which is ASCII."""
    read = {
        b"string": client.get,
        b"hash": client.hgetall,
        b"stream": client.xrange,
        b"set": client.smembers,
        b"zset": lambda key: client.zrange(key, 0, -1),
        b"list": lambda key: client.lrange(key, 0, -1),
        b"none": lambda _: None,
    }
    keys = client.scan_iter(f"*{{{tenant}}}*", 5000)
    return {key.decode().partition(":{")[0] for key in keys if text in repr((key, read[client.type(key)](key)))}
