"""ZeroMQ's CURVE, with the gateways' keys derived from the secret that both ends have already.

A worker needs the gateway's public key to get through the handshake, so that key is as secret as
the secret. Each connection has keys of its own, so a recording cannot be read with it later.
"""

import hashlib
from functools import cache

import zmq
import zmq.asyncio
from zmq.utils import z85

_SALT = b"antiphon link, version 1"


def encrypt_as_gateway(socket: zmq.asyncio.Socket, secret: str) -> None:
    socket.curve_server, socket.curve_secretkey = True, _gateway_key(secret)


def encrypt_as_worker(socket: zmq.asyncio.Socket, secret: str) -> None:
    socket.curve_serverkey = zmq.curve_public(_gateway_key(secret))
    socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()


@cache
def _gateway_key(secret: str) -> bytes:
    """scrypt makes each guess at the secret slow."""
    return z85.encode(hashlib.scrypt(secret.encode(), salt=_SALT, n=2**14, r=8, p=1, dklen=32))
