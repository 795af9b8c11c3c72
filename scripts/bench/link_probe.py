"""Measures a link: `link_probe.py receive ADDRESS` on one host, `send ADDRESS` on another."""

import json
import socket
import sys
import time

PORT = 5201
WARMUP_SECONDS = 0.2
SECONDS = 0.5
BLOCK_BYTES = 1 << 16


def drain(connection: socket.socket, seconds: float) -> float:
    """Returns the Mbit a second that arrived."""
    start, size = time.monotonic(), 0
    while time.monotonic() - start < seconds:
        size += len(connection.recv(BLOCK_BYTES))
    return size * 8e-6 / (time.monotonic() - start)


def receive(address: str) -> None:
    with socket.create_server((address, PORT)) as server:
        print("listening", flush=True)
        with server.accept()[0] as connection:
            drain(connection, WARMUP_SECONDS)
            print(json.dumps({"mbit": drain(connection, SECONDS)}))


def send(address: str) -> None:
    with socket.create_connection((address, PORT)) as connection:
        try:
            while True:
                connection.sendall(bytes(BLOCK_BYTES))
        except ConnectionError:
            return


if __name__ == "__main__":
    {"receive": receive, "send": send}[sys.argv[1]](sys.argv[2])
