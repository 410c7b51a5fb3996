from hypothesis import given, settings
from hypothesis import strategies as st

from parity.cases import Batch, Chat, Encode, Stream
from parity.cases.completion import Completion
from parity.cases.shrink import shrink


@settings(derandomize=True, max_examples=60, database=None, deadline=None)
@given(st.text("abc ", max_size=200), st.text("abc ", max_size=200))
def test_nothing_more_can_go(before, after):
    def shows(case):
        return "Q" in case.text and "Z" in case.text.partition("Q")[2]

    assert shrink(Encode(f"{before}Q{after}Z{before}", True), shows) == Encode("QZ")


def test_ids_shrink():
    smallest = shrink(
        Stream(list(range(50)), list(range(100, 400)), stop=["x"]),
        lambda case: 7 in case.prompt and 333 in case.output,
    )
    assert smallest == Stream([7], [333])


def test_messages_and_their_content_shrink():
    messages = [{"role": role, "content": "one two three"} for role in ("system", "user", "assistant")]
    smallest = shrink(
        Chat(messages),
        lambda chat: any(each["role"] == "user" and "w" in each["content"] for each in chat.messages),
    )
    assert smallest.messages == [{"role": "user", "content": "w"}]


def test_each_text_of_a_batch_shrinks():
    smallest = shrink(
        Batch(["ebb", "low tide", "high water"]), lambda case: {*"dg"} <= {*"".join(case.texts)}
    )
    assert smallest == Batch(["d", "g"])


def test_a_completion_shrinks_as_texts_and_as_messages():
    def shows(case):
        return "Q" in str(case.prompt) and "Z" in str(case.completion)

    assert shrink(Completion("a Q b", "c Z d"), shows) == Completion("Q", "Z")
    smallest = shrink(Completion([{"content": None}, {"content": "a Q b"}], [{"content": "c Z d"}]), shows)
    assert smallest == Completion([{"content": "Q"}], [{"content": "Z"}])
