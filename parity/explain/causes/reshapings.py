"""What a server's request layer may do to a chat before the template sees it, one change at a time.

These are hypotheses, and answer no case. One is named as a cause only where the reference, given the chat
with that change, gives the server's very IDs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from parity.cases import Chat
from parity.causes import Cause
from parity.explain.causes import chat_edits as edits
from parity.explain.diagnosis import Diagnosis


@dataclass(frozen=True)
class Reshaping:
    key: str
    summary: str
    change: str
    """The change in words that can follow "with"."""
    fix: str
    apply: Callable[[Chat], Chat]
    choice: str | None = None
    """A server makes at most one of the reshapings that share this name."""
    comes_last: bool = False
    """The server makes it after its others, so a request that has it already would be served otherwise."""

    def diagnosis(self, proof: str, by_design: bool) -> Diagnosis:
        return Diagnosis(
            Cause.TEMPLATE_RENDERER, self.summary, "request", proof, self.key, self.fix, by_design=by_design
        )


def _call_order(outer: Sequence[str], inner: Sequence[str]) -> Reshaping:
    return Reshaping(
        "call-key-order",
        f"{{server}} reorders a tool call's keys, and writes `{inner[0]}` before `{inner[1]}`",
        "each call's keys in the server's order",
        f"In the training data, write each call's keys in the order {', '.join(outer)}, and its function's "
        f"in the order {', '.join(inner)}. Or have the template print them one by one.",
        partial(
            edits.in_calls,
            lambda call, function: (edits.in_order(call, outer), edits.in_order(function, inner)),
        ),
        "call order",
    )


ADDED_NULL = Reshaping(
    "tool-added-null",
    "{server} adds a null `description` or `parameters` to a tool that lacks one",
    "those nulls added",
    "Give every tool a `description` and `parameters`, in training and in requests.",
    partial(edits.in_tools, edits.with_nulls),
)
PARSED_ARGUMENTS = Reshaping(
    "arguments",
    "{server} parses a tool call's arguments, and transformers passes them to the template as a string",
    "the arguments as an object",
    "Parse tool calls' arguments before you apply the template in training.",
    partial(edits.in_calls, edits.parsed_arguments),
)
JOINED_PARTS = Reshaping(
    "parts",
    "{server} joins content parts into one string, and transformers hands the list to the template",
    "the content as a string",
    "Train on content as strings.",
    partial(edits.in_messages, edits.joined),
    "content format",
)
CONTENT_FORMAT = Reshaping(
    "content-format",
    "vLLM uses the `openai` content format, which hands the template each string as a list of parts",
    "each content as a list of parts",
    "Serve with --chat-template-content-format string.",
    partial(edits.in_messages, edits.as_parts),
    "content format",
)
ONLY_PARTS = Reshaping(
    "only-parts",
    "the template reads only lists of parts, and vLLM's `openai` content format converts strings to those",
    CONTENT_FORMAT.change,
    'In the training data, write each content as [{"type": "text", "text": …}].',
    CONTENT_FORMAT.apply,
)
STRICT_DROPPED = Reshaping(
    "tool-strict-dropped",
    "{server} drops a tool's `strict`",
    "`strict` left out",
    "Leave `strict` out of your tools, in training and in requests.",
    partial(edits.in_tools, edits.without_strict),
)

RESHAPINGS = (
    Reshaping(
        "tool-envelope",
        'a request holds each tool and call as {"type": "function", "function": …}, and training did not',
        "that wrapper",
        'In the training data, write each tool and call as {"type": "function", "function": {…}}.',
        edits.in_envelopes,
    ),
    Reshaping(
        "tool-dropped-key",
        "{server} drops a tool's keys that the API does not have, such as the `return` of get_json_schema",
        "those keys left out",
        "In the training data, give a tool's function only `name`, `description` and `parameters`.",
        partial(edits.in_tools, edits.tool_of_the_api),
    ),
    ADDED_NULL,
    Reshaping(
        "tool-strict",
        "{server} keeps a tool's `strict` in the prompt as the function's last key, and drops any other",
        "`strict` as the server has it",
        "Leave `strict` out, in training and in requests. Or write it last in the function, in both.",
        partial(edits.in_tools, edits.strict_last),
    ),
    Reshaping(
        "tool-key-order",
        "{server} reorders a tool's keys",
        "each tool's keys in the server's order",
        "In the training data, write each tool's keys in the order type, function, and its function's in "
        "the order name, description, parameters.",
        partial(edits.in_tools, edits.tool_in_order),
    ),
    PARSED_ARGUMENTS,
    Reshaping(
        "call-id",
        "a request gives each tool call an `id` and a `type`, and training did not",
        "those keys added",
        "In the training data, give each call an `id` and a `type`, and each result its `tool_call_id`.",
        edits.with_call_ids,
    ),
    Reshaping(
        "call-dropped-key",
        "{server} drops a tool call's keys that the API does not have",
        "those keys left out",
        "In the training data, give a call only `id`, `type` and a function of `name` and `arguments`.",
        partial(edits.in_calls, edits.call_of_the_api),
    ),
    # The Python front end, and the Rust one.
    _call_order(("id", "function", "type"), ("arguments", "name")),
    _call_order(("id", "type", "function"), ("name", "arguments")),
    Reshaping(
        "result-as-text",
        "a request holds a tool's result as text, and training held it as an object",
        "the result as JSON text",
        "In the training data, write each tool's result as the text that your client sends.",
        partial(edits.in_messages, edits.result_as_text),
    ),
    Reshaping(
        "reasoning",
        "{server} hands the template a message's reasoning as both `reasoning` and `reasoning_content`, "
        "and drops `thinking`",
        "the reasoning fields as the server has them",
        "In the training data, put reasoning under both `reasoning` and `reasoning_content`, and under no "
        "other key. Send it as `reasoning`.",
        partial(edits.in_messages, edits.with_both_names),
    ),
    Reshaping(
        "message-dropped-key",
        "{server} drops a message's keys that the API does not have, and the template reads one of them",
        "those keys left out",
        "Move what those keys hold into the message's `content`, in training and in requests.",
        partial(edits.in_messages, edits.message_of_the_api),
    ),
    Reshaping(
        "message-name",
        "this front end drops a message's `name`, which the template reads",
        "`name` left out",
        "Leave `name` out of the training data's messages, or serve with vLLM's Python front end.",
        partial(edits.in_messages, lambda each: edits.without(each, "name")),
    ),
    Reshaping(
        "developer-role",
        "{server} makes a `developer` message a `system` one, since the template does not name that role",
        "that role as `system`",
        "In the training data, give such instructions as one `system` message, at the start.",
        edits.developer_as_system,
    ),
    JOINED_PARTS,
    CONTENT_FORMAT,
    Reshaping(
        "message-null",
        "{server} makes a null `content` an empty string, and drops a message's other nulls and empty lists",
        "those values as the server has them",
        'In the training data, write "" for a content that is null or missing, and leave out other nulls and '
        "an empty `tool_calls`.",
        partial(edits.in_messages, edits.without_nulls),
    ),
    Reshaping(
        "no-tools",
        "{server} treats an empty list of tools as None, and the template tells the two apart",
        "no list",
        "In training, pass tools=None where a chat has no tools.",
        lambda chat: replace(chat, tools=chat.tools or None),
    ),
)

OF_OTHER_SERVERS = (
    Reshaping(
        "tool-added-empty",
        "{server} gives a tool that has no `description` or no `parameters` an empty one",
        "those added",
        ADDED_NULL.fix,
        partial(edits.described_tools, parameters={}),
        "missing description",
    ),
    Reshaping(
        "tool-description-last",
        "{server} gives a tool that has no `description` an empty one, as its last key",
        "that added",
        ADDED_NULL.fix,
        partial(edits.in_tools, edits.empty_description_last),
        "missing description",
        comes_last=True,
    ),
    STRICT_DROPPED,
    Reshaping(
        "reasoning-in-content",
        "{server} writes a message's reasoning into its content, between <think> and </think>",
        "the reasoning there",
        "In the training data, write reasoning into the content in that way. Or send none back.",
        partial(edits.in_messages, edits.reasoning_in_content),
    ),
)
"""These are tried too, on a server that is not vLLM."""
