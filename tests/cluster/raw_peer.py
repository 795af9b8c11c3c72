"""A connection to one of the test's own psds that sends whatever it is told to."""

import contextlib
import socket

import msgpack

from harness import DEADLINE_SECONDS


def frame(type, payload=None, **fields):
    if payload is None:
        return msgpack.packb({"type": type, **fields})
    return msgpack.packb({"type": type, "size": len(payload), **fields}) + msgpack.packb(payload)


def hello(role="control", **fields):
    return frame("hello", **{"magic": "psd", "version": 1, "job": "test", "role": role, **fields})


class RawPeer:
    def __init__(self, address):
        """Takes HOST:PORT, or the name of an abstract Unix socket after a NUL."""
        if address.startswith("\0"):
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.settimeout(DEADLINE_SECONDS)
            self.socket.connect(address)
        else:
            self.socket = socket.create_connection(address.rsplit(":", 1), DEADLINE_SECONDS)
        self.unpacker = msgpack.Unpacker(unicode_errors="replace")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()

    def send(self, data):
        """Returns whether psd took it all without hanging up."""
        with contextlib.suppress(ConnectionError):
            self.socket.sendall(data)
            return True
        return False

    def values(self):
        with contextlib.suppress(ConnectionError):
            yield from self.unpacker
            while data := self.socket.recv(65536):
                self.unpacker.feed(data)
                yield from self.unpacker

    def expect(self, type):
        """Skips to the next message of this type. Its payload, if any, is under "payload"."""
        values, skipped = self.values(), []
        for value in values:
            if isinstance(value, dict) and value["type"] == type:
                return {**value, "payload": next(values) if value.get("size") else None}
            skipped.append(value)
        raise AssertionError(f"psd hung up without {type!r}, after {skipped}")

    def until_closed(self):
        """The headers that psd sends before it hangs up."""
        return [value for value in self.values() if isinstance(value, dict)]
