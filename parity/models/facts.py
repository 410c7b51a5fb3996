"""What a loaded tokenizer says about itself."""

import msgspec


class AddedToken(msgspec.Struct, frozen=True):
    id: int
    content: str
    special: bool


class Facts(msgspec.Struct, frozen=True, omit_defaults=True):
    size: int
    """One more than the highest ID."""
    added_tokens: tuple[AddedToken, ...] = ()
    roles: dict[str, AddedToken] = {}
    """By role: `bos`, `eos`, `pad`, `unk`, `cls`, `sep` and `mask`, where the tokenizer has them."""
    chat_templates: dict[str, str] = {}
    """By name; the usual one is `default`."""
    options: dict[str, str | int | float | bool | None] = {}
    """Settings outside the pipeline that change results, such as `padding_side`."""

    @property
    def special_tokens(self) -> list[AddedToken]:
        return [token for token in self.added_tokens if token.special]

    def role_id(self, role: str) -> int | None:
        return self.roles[role].id if role in self.roles else None
