"""What the manual promises of the HTTP client. A stand-in on loopback causes the faults."""

import shutil
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from parity.backends.worker import http_client
from parity.backends.worker.adapter import Unavailable
from parity.backends.worker.http_client import Client, Refusal

OK = (200, {}, b"[1]")


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(http_client, "time", SimpleNamespace(sleep=slept.append))
    return slept


@pytest.fixture
def stand_in():
    """Starts a server that gives these replies in turn. Returns its URL and the requests that it saw."""

    def start(*replies, tls=None, delay=0):
        seen = []

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_GET(self):
                status, headers, body = replies[len(seen)]
                seen.append(SimpleNamespace(path=self.path, headers=self.headers, peer=self.client_address))
                time.sleep(delay)
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.handle_error = lambda *_: None  # A client that has timed out takes no reply.
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", seen

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize(("asked", "wait"), [(60, 60), (2.5, 2.5), (".75", 0.75), (0, 0.5), ("soon", 0.5)])
def test_retry_after_is_obeyed(stand_in, waits, asked, wait):
    url, _ = stand_in((429, {"Retry-After": asked}, b""), OK)
    assert Client(url).call("/a") == [1]
    assert waits == [wait]


@pytest.mark.parametrize(("asked", "requests"), [(3600, 1), ("Fri, 01 Jan 2100 00:00:00 GMT", 1), (70, 2)])
def test_a_server_that_asks_for_a_long_wait_is_left_alone(stand_in, waits, asked, requests):
    url, seen = stand_in(*[(503, {"Retry-After": asked}, b"")] * 2, OK)
    with pytest.raises(Unavailable, match="asks for a wait"):
        Client(url).call("/a")
    assert len(seen) == requests


@pytest.mark.parametrize("busy", [(429, {}), (529, {}), (429, {"Retry-After": 1}), (503, {"Retry-After": 1})])
def test_a_limit_for_each_minute_is_waited_out_and_no_more(stand_in, waits, busy):
    url, seen = stand_in(*[(*busy, b"")] * 6, OK, *[(*busy, b"")] * 7)
    assert Client(url).call("/a") == [1] and sum(waits) > 60
    with pytest.raises(Unavailable, match="each of 7 tries"):
        Client(url).call("/a")
    assert len(seen) == 14


def test_a_slow_first_token_is_waited_for_and_asked_for_once(stand_in, monkeypatch):
    monkeypatch.setattr(http_client, "_TIMEOUT_SECONDS", 0.1)
    url, seen = stand_in(OK, OK, delay=0.5)
    assert Client(url).call("/v1/chat/completions") == [1]
    monkeypatch.setattr(http_client, "LONGEST_WAIT", 0.2)
    with pytest.raises(Unavailable, match="generated no token"):
        Client(url).call("/v1/chat/completions")
    assert len(seen) == 2


def test_a_reply_that_breaks_off_is_asked_for_again(stand_in):
    url, _ = stand_in((200, {"Content-Length": 9, "Connection": "close"}, b"[2]"), OK)
    assert Client(url).call("/a") == [1]


def test_a_reply_has_a_largest_size(stand_in, monkeypatch):
    monkeypatch.setattr(http_client, "_LARGEST_REPLY", 1 << 20)
    url, _ = stand_in((200, {}, b" " * (1 << 20) + b"1"))
    with pytest.raises(Unavailable, match="over 1 MiB"):
        Client(url).call("/a")


def test_the_key_goes_to_the_named_server_alone_and_is_never_shown(stand_in, monkeypatch):
    proxy, seen_by_proxy = stand_in(OK)
    url, seen = stand_in(OK, (400, {}, b'{"error": {"message": "bad: key-1"}}'))
    for name, value in {"http_proxy": proxy, "no_proxy": "", "PARITY_API_KEY": "key-1"}.items():
        monkeypatch.setenv(name, value)
    client = Client(f"{url}/root/v1/")
    client.call("/a")
    with pytest.raises(Refusal, match=r"^HTTP 400: bad: \*\*\*$") as refusal:
        client.call("/a")
    assert refusal.value.status == 400 and not seen_by_proxy
    assert (seen[0].path, seen[0].headers["Authorization"]) == ("/root/a", "Bearer key-1")
    assert seen[0].peer == seen[1].peer, "one connection serves both requests"


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_a_private_ca(stand_in, tmp_path, monkeypatch):
    certificate, key = tmp_path / "ca.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    url, _ = stand_in(OK, tls=tls)
    with pytest.raises(Unavailable, match="SSL_CERT_FILE"):
        Client(url).call("/a")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert Client(url).call("/a") == [1]
