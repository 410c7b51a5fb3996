"""The table of the kinds of data. Texts and a table's records are not in it: they are encoded in bulk."""

from parity.inputs.chats import KIND as CHATS
from parity.inputs.kind import DataKind
from parity.inputs.requests import KIND as REQUESTS
from parity.inputs.rollouts import KIND as ROLLOUTS
from parity.inputs.trained import KIND as TRAINED

ROW_KINDS: dict[str, DataKind] = {kind.name: kind for kind in (CHATS, TRAINED, REQUESTS, ROLLOUTS)}
