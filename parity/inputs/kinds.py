"""The table of the kinds of data. Texts and a table's records are not in it: they are encoded in bulk."""

from parity.inputs import chats, requests, rollouts, trained

ROW_KINDS = {kind.name: kind for kind in (chats.KIND, trained.KIND, requests.KIND, rollouts.KIND)}
