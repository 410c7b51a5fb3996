"""What a loaded tokenizer says about itself."""

import re

import msgspec

_GENERATION_MARK = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")


class AddedToken(msgspec.Struct, frozen=True):
    id: int
    content: str
    special: bool


class Facts(msgspec.Struct, frozen=True, omit_defaults=True):
    size: int
    """The size of the vocabulary, counted as one more than the highest ID."""
    added_tokens: tuple[AddedToken, ...] = ()
    roles: dict[str, AddedToken] = {}
    """The token of each role that the tokenizer has: `bos`, `eos`, `pad`, `unk`, `cls`, `sep`, `mask`."""
    chat_templates: dict[str, str] = {}
    """The chat templates by name. The usual one is named `default`."""
    options: dict[str, str | int | float | bool | None] = {}
    """The settings outside the pipeline that change results, such as `padding_side`."""
    gives_token_types: bool | None = None
    """Whether a plain call returns `token_type_ids`. Only a tokenizer of transformers tells."""

    @property
    def special_tokens(self) -> list[AddedToken]:
        return [token for token in self.added_tokens if token.special]

    @property
    def prints_date(self) -> bool:
        return any("strftime_now" in each for each in self.chat_templates.values())

    def template_for(self, given: str | None = None, tools: object = None) -> str | None:
        """Returns the template that transformers uses for a chat. `given` is a template, or its name."""
        name = given or ("tool_use" if tools is not None and "tool_use" in self.chat_templates else "default")
        return self.chat_templates.get(name, given)

    def marks_answers(self, given: str | None = None, tools: object = None) -> bool:
        """Tells whether that template has the generation marks from which an assistant mask is made."""
        return bool(_GENERATION_MARK.search(self.template_for(given, tools) or ""))

    def role_id(self, role: str) -> int | None:
        return self.roles[role].id if role in self.roles else None
