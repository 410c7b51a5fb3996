"""Tells which program answers at a URL, by the owner that it gives its models."""

from __future__ import annotations

from .adapter import Json
from .dynamo import Dynamo, dynamo_version
from .http_client import Client
from .http_server import HttpServer
from .llama_cpp import LlamaCpp
from .vllm_server import Server, UnknownServer


def recognised(model: Json) -> HttpServer:
    client = Client(model["url"])
    owners = {str(card.get("owned_by")) for card in client.model_cards.values()}
    if "llamacpp" in owners:
        return LlamaCpp(model, client)
    # vLLM's Rust front end has an owner of its own, and a proxy in front of vLLM may give none.
    if all(owner == "None" or "vllm" in owner for owner in owners):
        return Server(model, client)
    if version := dynamo_version(client):
        return Dynamo(model, client, version)
    return UnknownServer(model, client)
