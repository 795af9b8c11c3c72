"""One rank of each peer. These run under the peer's own interpreter, never in the driver."""
