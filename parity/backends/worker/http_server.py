"""What the adapters of all OpenAI-style servers share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .adapter import Adapter, Json, Unavailable
from .http_client import CONNECTIONS, Client, Hidden, Refusal
from .vllm_config import unless_stand_in

ABSENT = (403, 404, 405, 501)
"""The statuses by which a server says that it does not offer a route."""


class NoRouteToIds(Unavailable):
    """It may still tell how many tokens a prompt has."""


def token_ids(reply: Any) -> list[int]:
    """Raises `LookupError` unless it is a text's IDs. A server may ignore a key that it does not know."""
    if not (isinstance(reply, list) and reply and all(type(each) is int for each in reply)):
        raise LookupError("no IDs")
    return reply


class HttpServer(Adapter):
    reads = "other"
    independent = False
    concurrency = CONNECTIONS

    def __init__(self, model: Json, client: Client) -> None:
        self.client, self.cards = client, client.model_cards
        self.name, self.context = self._served_model(model)
        self.missing: list[str] = []

    def details(self) -> Json:
        return {"python": None, "served_name": self.name, "live_clock": True, "not_offered": self.missing}

    def max_model_len(self) -> int | None:
        return unless_stand_in(self.context)

    def _served_model(self, model: Json) -> tuple[str, int | None]:
        cards, name = self.cards, model["served_name"]
        if name is None:
            matching = [key for key, card in cards.items() if model["name"] in (key, card.get("root"))]
            names = matching[:1] or list(cards)
            if len(names) != 1:
                raise Unavailable(f"it lists the models {list(cards)}. Name one with --served-model-name")
            name = names[0]
        elif cards and name not in cards:
            raise Unavailable(f"it does not serve {name!r}, only {list(cards)}. Check --served-model-name")
        context = cards.get(name, {}).get("max_model_len") or cards.get(name, {}).get("context_window")
        return name, context if isinstance(context, int) else None

    def _offers(self, route: str, probe: Callable[[], object]) -> bool:
        try:
            probe()
        except (Refusal, LookupError, TypeError) as error:
            if isinstance(error, Refusal) and error.status >= 500 and error.status not in ABSENT:
                raise Hidden(f"{route} fails on a plain request ({error})") from None
            self.missing.append(route)
            return False
        return True

    def _post(self, path: str, body: Json) -> Any:
        try:
            return self.client.call(path, {"model": self.name, **body})
        except Refusal as refusal:
            if refusal.status >= 500 and self.operations:
                self._confirm_alive(refusal)
            raise

    def _confirm_alive(self, refusal: Refusal) -> None:
        """An engine that has died fails every request, and that is no answer to this one."""
        try:
            self.client.call_for_text("/health")
        except Refusal:
            raise Hidden("the server is no longer healthy", refusal) from None
