"""Copies what a URL names to this machine, with fsspec, since the readers go over a file several times."""

import re
from pathlib import Path
from typing import Any

from parity.errors import InputError

_WEB = ("http", "https")
_STORES = ("s3", "gs", "az", "abfs", "abfss", "hf", "memory")


def is_url(name: str) -> bool:
    return re.match(r"[A-Za-z][\w+:]+://", name) is not None


def without_secrets(url: str) -> str:
    """Drops the password and, on the web, the query, which may hold a signature."""
    if re.match("(?i)https?://", url):
        return re.sub("(?<=://)[^/]*@", "", re.split("[?#]", url)[0])
    return re.sub("(?<=://)[^/]*:[^/]*@", "", url)


def download(url: str, name: str, folder: Path) -> dict[str, Path]:
    """Returns the copy of each file or folder that a URL matches, by its own URL. Messages say `name`."""
    scheme = url.partition("://")[0]
    if scheme not in (*_WEB, *_STORES) or "::" in url:
        raise InputError(
            f"{name} is not a URL that can be read. Use {', '.join(_WEB + _STORES[:-1])}, or pipe it to `-`."
        )
    try:
        if scheme in _WEB:
            # Not looked up as a folder or a glob, for which fsspec would follow a page's links.
            _web().get_file(url, str(folder / "file"))
            return {name: folder / "file"}
        return _from_store(url, scheme, folder)
    except ImportError as error:
        raise InputError(f"{name} needs a package that is not installed: {error}") from None
    except FileNotFoundError:
        raise InputError(f"{name} does not exist. Check the URL.") from None
    except Exception as error:  # Each store's client has errors of its own, which may quote the whole URL.
        reason = getattr(error, "strerror", None) or type(error).__name__
        if reason == "TooManyRedirects":
            raise InputError(f"{name} redirects. Name the final URL, or pipe `curl -L` to `-`.") from None
        if status := getattr(error, "status", None):
            reason = f"HTTP {status}"
        raise InputError(
            f"{name} cannot be downloaded ({reason}). Check the URL, your credentials, and room in TMPDIR."
        ) from None


def _web() -> Any:
    import fsspec
    from aiohttp import ClientTimeout

    session = {"timeout": ClientTimeout(sock_connect=30, sock_read=120), "trust_env": True}
    return fsspec.filesystem("http", client_kwargs=session, max_redirects=1)  # It stops at the first.


def _from_store(url: str, scheme: str, folder: Path) -> dict[str, Path]:
    from fsspec.core import url_to_fs

    store, pattern = url_to_fs(url, use_listings_cache=False)
    copies = {}
    for number, match in enumerate([pattern] if store.exists(pattern) else store.glob(pattern)):
        copy = copies[f"{scheme}://{match.strip('/')}"] = folder / str(number)
        for file in store.find(match):
            path = copy / file.removeprefix(match).lstrip("/")
            if ".." in path.relative_to(copy).parts:
                raise PermissionError(0, "a file's name leads out of its folder")
            if not file.endswith("/"):  # Some stores mark a folder with an empty object.
                path.parent.mkdir(parents=True, exist_ok=True)
                store.get_file(file, str(path))
    if not copies:
        raise FileNotFoundError
    return copies
