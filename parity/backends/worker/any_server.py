"""Tells which program answers at a URL, by the owner that it gives its models."""

from __future__ import annotations

from contextlib import suppress

from .adapter import Json, Unavailable
from .counting_server import CountingServer
from .dynamo import Dynamo, dynamo_version
from .http_client import Client, Hidden, Refusal
from .http_server import HttpServer, NoRouteToIds
from .llama_cpp import LlamaCpp
from .sglang_server import SglangServer, is_sglang
from .vllm_server import Server, UnknownServer


def recognised(model: Json) -> HttpServer:
    client = Client(model["url"])
    client.find_api()
    if model["served_name"]:
        try:
            client.model_cards  # noqa: B018
        except Hidden:  # The name is all that the list is needed for.
            client.model_cards = {}
    try:
        return _by_owner(model, client)
    except NoRouteToIds as lack:
        if model["generate"]:
            return CountingServer(model, client)
        raise Unavailable(
            f"{lack}. With --generate, a server that gives only `usage.prompt_tokens` is checked by those "
            "counts, in under 25 requests for one token each"
        ) from None
    except Hidden:
        # If the key or the address is wrong, the chat route says the same. One that gives IDs is not counted.
        if not model["generate"] or _gives_ids(model, client):
            raise
    client.is_behind_gateway = True
    with suppress(Hidden, NoRouteToIds):  # It may still return the IDs with a completion.
        return _by_owner(model, client)
    return CountingServer(model, client)


def _gives_ids(model: Json, client: Client) -> bool:
    body = {"model": HttpServer(model, client).name, "prompt": "Hello"}
    with suppress(Hidden, Refusal):
        return bool(client.call("/tokenize", body))
    return False


def _by_owner(model: Json, client: Client) -> HttpServer:
    owners = {str(card.get("owned_by")) for card in client.model_cards.values()}
    if "llamacpp" in owners:
        return LlamaCpp(model, client)
    if "sglang" in owners:
        return SglangServer(model, client)
    # vLLM's Rust front end has an owner of its own, and a proxy in front of vLLM may give none.
    if all(owner == "None" or "vllm" in owner for owner in owners):
        return Server(model, client)
    if version := dynamo_version(client):
        return Dynamo(model, client, version)
    return SglangServer(model, client) if is_sglang(client) else UnknownServer(model, client)
