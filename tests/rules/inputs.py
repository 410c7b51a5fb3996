"""Inputs that the tests of several rules share."""

from parity.cases import Chat
from parity.cases.simulated_turn import SimulatedTurn
from parity.cases.suites.chat import assistant, user
from parity.cases.table_probe import TableProbe
from parity.models import Profile
from parity.records import TableOptions
from tests.tiny_model import END, START

ANSWER = "The tide is high."
TURN = SimulatedTurn([user("When?")], ANSWER + END, assistant(ANSWER), [user("Why?")], answer=ANSWER)

_SERVER = """
from parity.backends.worker.hf import Transformers


class Backend(Transformers):
    operations = ("encode", "chat", "reply", "reply:stream")

    def chat(self, case):
        return super().chat(case).ids

    def reply(self, case):
        text, is_stream = self.tokenizer.decode(case["output"][:-1]), case["tokens_per_delta"]
        return {"message": {"role": "assistant", "content": CONTENT}}
"""


def server(content="text"):
    """Returns the source of a backend whose reply has this content."""
    return _SERVER.replace("CONTENT", content)


def chat(question="When?", answer=ANSWER):
    return Chat([user(question), assistant(answer)], False)


def table(route="ids", context=2048, add_bos=True):
    tokens = {"bos_token": START, "bos_id": 0, "eos_token": END, "eos_id": 1}
    profile = Profile(
        template="{instruction}{schema}{prefill}", add_bos=add_bos, add_eos=False, context=context, **tokens
    )
    return TableProbe(profile, TableOptions(route=route), ["tide"], [['"tide":"high"']])


def without_byte(folder, piece="Ą"):
    """That piece stands for the byte 4. It is renamed, so that the IDs keep their places."""
    with folder.editing() as document:
        document["model"]["vocab"]["unused"] = document["model"]["vocab"].pop(piece)
    return folder
