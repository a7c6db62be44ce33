"""A reverse proxy that serves a gateway under a path, sockets included, and that can be cut."""

import socket
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

import httpx


class Proxy(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, url, prefix=""):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.gateway, self.prefix = httpx.URL(url), prefix
        self.url = f"http://127.0.0.1:{self.server_address[1]}{prefix}/"
        self._connections, self._is_cut = [], False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def cut(self):
        """Breaks every connection, and refuses new ones."""
        self._is_cut = True
        for connection in self._connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self._is_cut = False

    def verify_request(self, request, client_address):
        self._connections.append(request)
        return not self._is_cut

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Relay(StreamRequestHandler):
    def handle(self):
        gateway, prefix, head = self.server.gateway, self.server.prefix, b""
        while (line := self.rfile.readline()).strip():
            head += line
        method, _, rest = head.partition(b" ")
        if not rest.startswith(f"{prefix}/".encode()):
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
            return
        # Each connection carries one request, so only its first line needs rewriting.
        rest = rest[len(prefix) :].replace(b"Connection: keep-alive\r", b"Connection: close\r")
        with socket.create_connection((gateway.host, gateway.port)) as upstream:
            upstream.sendall(b"%s %s\r\n" % (method, rest))
            sending = threading.Thread(target=_copy, args=(self.rfile.read1, upstream))
            sending.start()
            _copy(upstream.recv, self.connection)
            sending.join()


def _copy(read, destination):
    with suppress(OSError):
        while data := read(1 << 16):
            destination.sendall(data)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_WR)
