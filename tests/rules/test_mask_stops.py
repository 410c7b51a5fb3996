import pytest

from tests.rules.inputs import chat
from tests.tiny_model import END


@pytest.mark.parametrize(
    ("marked", "keys"), [(END + "{% endgeneration %}", set()), ("{% endgeneration %}" + END, {"no-stop"})]
)
def test_marks_must_cover_the_stop_token(broken, tiny, marked, keys):
    answer = "{% generation %}{{ m.content }}" + marked
    tiny.set_template(
        "{% for m in messages %}<|turn|>{% if m.role == 'assistant' %}" + answer + "{% endif %}{% endfor %}"
    )
    assert broken("mask-stops", tiny, chat()) == keys
