"""Makes prompts of the same shape as the user's, with none of the user's text."""

from typing import Any

from parity.cases import Chat, Encode

_TEXT = "standin01"
"""Mistral's templates take nothing but nine letters and digits for the ID of a tool call."""
_KEYS = {
    *("role", "content", "type", "text", "name", "id", "reasoning", "reasoning_content", "thinking"),
    *("tool_calls", "tool_call_id", "function", "arguments", "description", "parameters", "strict"),
    *("properties", "required", "items", "enum", "default", "anyOf", "additionalProperties", "return"),
}
_ROLES_AND_TYPES = {
    *("system", "developer", "user", "assistant", "tool", "ipython", "function", "text"),
    *("object", "array", "string", "integer", "number", "boolean", "null"),
}


def stand_in(prompt: Encode | Chat, templates: str) -> Encode | Chat:
    """Of the template's arguments, it keeps the switches and the choices that the templates spell out."""
    if isinstance(prompt, Encode):
        return Encode(_TEXT, prompt.add_special_tokens)
    arguments = {
        name: value if isinstance(value, bool) or _is_quoted(value, templates) else _replaced(value)
        for name, value in prompt.template_kwargs.items()
        if name in templates
    }
    messages, tools = _replaced(prompt.without_images().messages), _replaced(prompt.tools)
    return Chat(messages, prompt.add_generation_prompt, False, tools, arguments)


def _is_quoted(value: object, templates: str) -> bool:
    return isinstance(value, str) and (f'"{value}"' in templates or f"'{value}'" in templates)


def _replaced(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {
            name if name in _KEYS else f"field{at}": _replaced(each, name)
            for at, (name, each) in enumerate(value.items())
        }
    if isinstance(value, list):
        return [_replaced(each, key) for each in value]
    if not isinstance(value, str):
        return None if value is None else type(value)(1)
    if not value or (key in ("role", "type") and value in _ROLES_AND_TYPES):
        return value
    return "{}" if key == "arguments" else _TEXT
