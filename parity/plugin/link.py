"""How tests reach the service: by a call in the main process, or as JSON over a private socket."""

import json
import socket
import socketserver
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pytest

from parity.scratch import ScratchFolder

Handler = Callable[[dict[str, Any]], Any]


@dataclass(frozen=True)
class Link:
    handle: Handler | None = None
    address: str | None = None

    def ask(self, request: str, **arguments: Any) -> Any:
        message = {"request": request, **arguments}
        if self.handle is not None:
            return self.handle(message)
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.address))
            connection.sendall(json.dumps(message).encode() + b"\n")
            with connection.makefile("rb") as replies:
                return json.loads(replies.readline())


LINK = pytest.StashKey[Link]()


class Listener:
    def __init__(self, handle: Handler) -> None:
        class Exchange(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                # After Ctrl-C the asker may be gone before or after its question.
                with suppress(OSError, json.JSONDecodeError, KeyboardInterrupt):
                    self.wfile.write(json.dumps(handle(json.loads(self.rfile.readline()))).encode() + b"\n")

        class Server(socketserver.ThreadingUnixStreamServer):
            daemon_threads = True
            request_queue_size = 256

        # A socket's path may not be much over 100 bytes.
        self._folder = ScratchFolder(None if len(tempfile.gettempdir()) < 60 else "/tmp")
        self.address = str(self._folder.path / "socket")
        self._server = Server(self.address, Exchange)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._folder.close()
