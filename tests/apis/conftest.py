import json
from pathlib import Path

import pytest

from tests.folders import Folder


@pytest.fixture(scope="session")
def spelled():
    """Fifteen conversations by name, each as the three APIs' clients spell it."""
    lines = (Path(__file__).with_name("inputs") / "three-apis.jsonl").read_text().splitlines()
    return {row["name"]: row for row in map(json.loads, lines)}


@pytest.fixture(scope="session")
def plain_model(tiny_model, tmp_path_factory):
    """Its post-processor adds no token, and its template takes only strings."""
    folder = Folder(tiny_model, tmp_path_factory.mktemp("apis") / "plain")
    with folder.editing() as document:
        document["post_processor"] = None
    return folder.set_template(
        "{% if tools %}{{ tools | tojson }}{% endif %}{% if enable_thinking %}Think.{% endif %}"
        "{% for message in messages %}{{ '<|turn|>' + message.role + (message.name or '') + '\\n' }}"
        "{{ (message.reasoning or '') + (message.content or '') }}"
        "{% for call in message.tool_calls or [] %}{{ call.function.name }}"
        "{{ call.function.arguments | tojson }}{% endfor %}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|turn|>assistant\\n' }}{% endif %}"
    )
