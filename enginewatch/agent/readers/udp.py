"""Receives the JSON messages that ACARS receiver programs send over UDP."""

import socket
from collections.abc import Iterator
from select import select
from urllib.parse import urlsplit

from enginewatch.agent.readers.chunks import CHUNK_BYTES, Chunk, build_chunks
from enginewatch.errors import UserError

LOOPBACK = "127.0.0.1"
MAX_DATAGRAM_BYTES = 65_535
# A large buffer prevents datagram loss in bursts. The operating system may allocate less.
RECEIVE_BUFFER_BYTES = 4 * 1024 * 1024


def open_listener(address: str) -> Iterator[Chunk]:
    """Bind `address` (a loopback port, or `HOST:PORT`) and return an infinite, blocking chunk iterator.

    The socket is bound before this returns, so datagrams that arrive before the first iteration are kept.
    """
    try:
        parts = urlsplit("//" + (f":{address}" if address.isdigit() else address))
        if not parts.port:
            raise ValueError("expected a port, such as 5550, or HOST:PORT")
        family, socket_type, _, _, endpoint = socket.getaddrinfo(
            parts.hostname or LOOPBACK, parts.port, type=socket.SOCK_DGRAM
        )[0]
        receiver = socket.socket(family, socket_type)
        try:
            receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
            receiver.bind(endpoint)
        except OSError:
            receiver.close()
            raise
    except (ValueError, OSError) as error:
        raise UserError(f"Cannot listen on {address}: {error}") from error
    return _receive_chunks(receiver, f"udp:{parts.hostname or LOOPBACK}:{parts.port}")


def _receive_chunks(receiver: socket.socket, source: str) -> Iterator[Chunk]:
    first_line_number = 1
    with receiver:
        while True:
            payload = bytearray(receiver.recv(MAX_DATAGRAM_BYTES))
            while len(payload) < CHUNK_BYTES and select([receiver], [], [], 0)[0]:
                payload += b"\n" + receiver.recv(MAX_DATAGRAM_BYTES)
            lines = [line for line in bytes(payload).split(b"\n") if line.strip()]
            yield from build_chunks(source, enumerate(lines, first_line_number))
            first_line_number += len(lines)
