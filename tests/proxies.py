"""A proxy on loopback in front of a test's own server. It hides routes, and changes requests or replies."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import urllib3

OPENAI_ROUTES = ("/v1/models", "/v1/chat/completions", "/v1/completions")


def passing_on(path, body, send):
    return send(path, body)


@contextmanager
def proxy(url, handle=passing_on, routes=None):
    """`handle` returns a status and a reply, and perhaps headers. Yields the URL, and the requests so far."""
    seen, pool = [], urllib3.PoolManager(retries=False, maxsize=4)

    def send(path, body):
        response = pool.request("GET" if body is None else "POST", url + path, json=body)
        return response.status, response.json()

    class Handler(BaseHTTPRequestHandler):
        def answer(self, body):
            status, reply, *headers = 404, {}
            if routes is None or self.path in routes:
                seen.append(SimpleNamespace(path=self.path, body=body))
                status, reply, *headers = handle(self.path, body, send)
            content = json.dumps(reply).encode()
            self.send_response(status)
            for name, value in dict(*headers, **{"Content-Length": len(content)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        def do_GET(self):
            self.answer(None)

        def do_POST(self):
            self.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()
