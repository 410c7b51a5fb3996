"""What operations need to write themselves as Python code, for a bug report."""

from enum import Enum, auto


class Library(Enum):
    """The interfaces that a snippet can call. Several backends may share one."""

    TRANSFORMERS = auto()
    SWAPPED_TRANSFORMERS = auto()
    VLLM = auto()
    TOKENIZERS = auto()
    FASTOKENS = auto()
    SENTENCEPIECE = auto()

    @property
    def is_called_like_transformers(self) -> bool:
        return self in (Library.TRANSFORMERS, Library.SWAPPED_TRANSFORMERS, Library.VLLM)


def literal(value: object) -> str:
    """Returns a value as ASCII source code in which a CI runner finds no command."""
    return ascii(value).replace("##[", "##\\x5b").replace("##vso[", "##vso\\x5b")


def keywords(**options: object) -> str:
    """Returns the options that are not None as further arguments of a call."""
    return "".join(f", {name}={literal(value)}" for name, value in options.items() if value is not None)
