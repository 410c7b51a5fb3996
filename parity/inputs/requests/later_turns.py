"""Finds wrong marks between the turns of a prompt that its client rendered."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from parity.inputs.requests.template_marks import THINK_TAG, template_of
from parity.inputs.trained.reading import Conventions


def misjoins_an_answer(model: Conventions, ids: list[int]) -> bool:
    """Between an answer and a question, a prompt lacks the template's one stop token and its white space."""
    text, stop = model.spelling.of(ids), model.stop_text.pattern
    header, mark = template_of(model).exchange_marks
    # Cohere closes an answer with a token of its own, before the stop token.
    join = re.fullmatch(rb"(?s)\s*(%b|)(?:%b)(\s*)(.*)" % (model.added_text.pattern, stop), mark)
    if not (header and join):
        return False
    closing, space, opening = join.groups()
    if not opening:  # GLM stops on the token that opens a question. If that is lost, so is the question.
        return mark * 2 in text
    own = re.escape(closing) or b"(?!)"
    ending = re.compile(rb"(?:\s|%b|%b)*+" % (own, stop))
    for exchange in text.split(header)[1:-1]:
        answer, found, _ = exchange.rpartition(opening)
        answer = THINK_TAG.split(answer)[-1]
        token = re.search(b"%b|%b" % (own, model.special_text.pattern), answer)
        rest = answer[token.start() :] if token else b""
        # Other tokens are a call, a turn or a quotation. DeepSeek opens an answer between two questions.
        is_plain = found and answer.strip() and ending.fullmatch(rest)
        if is_plain and model.stop_text.sub(b".", rest) != model.stop_text.sub(b".", closing) + b"." + space:
            return True
    return False


def misjoins_a_question(model: Conventions, ids: list[int]) -> bool:
    """An answer's header follows a question that lacks the template's closing token or its white space."""
    if not (marks := template_of(model).question_marks):
        return False
    opening, token, space, header = marks
    for exchange in model.spelling.of(ids).split(opening)[1:]:
        question, found, _ = exchange.partition(header)
        # A question may quote the header, and another message may stand between it and the answer.
        is_ended = token + space + header in exchange or token in question.rstrip().removesuffix(token)
        if found and not is_ended:
            return True
    return False


def headless_turns(model: Conventions, ids: list[int]) -> Iterator[bool]:
    """Yields, for each turn that lacks a whole header, whether it follows an answer."""
    template = template_of(model)
    if not (template.around_role and template.question_marks):
        return
    (before, after), (_, token, space, header) = template.around_role, template.question_marks
    start = before.removeprefix(end := token + space)
    if not header.startswith(start):  # Questions and answers end, or start, in different ways.
        return
    for earlier, turn in pairwise(model.spelling.of(ids).split(end)):
        is_whole = turn.startswith(start + b"user" + after if turn.startswith(start + b"user") else start)
        if turn.strip() and not is_whole and not model.stop_text.match(turn):
            yield earlier.startswith(header)


def repeats_the_header(model: Conventions, ids: list[int]) -> bool:
    """The answer that a prompt asks for is opened a second time."""
    if not (marks := template_of(model).question_marks):
        return False
    opening, token, space, header = marks
    _, found, answer = model.spelling.of(ids).rpartition(token + space + header)
    is_last = found and not (token in answer or opening in answer or model.stop_text.search(answer))
    return bool(is_last) and header in answer


def spells_out_the_header(model: Conventions, ids: list[int]) -> bool:
    """A prompt ends in the template's text, but has the last special token as plain pieces."""
    template = template_of(model)
    usual = template.usual_last_mark
    return bool(usual) and model.spelling.of(ids).endswith(usual) and template.last_mark(ids) != usual


def unusual_roles(model: Conventions, ids: list[int], trained: Iterable[str]) -> set[str]:
    """Returns the names in later turns' headers that the template writes for no usual or trained role."""
    template = template_of(model)
    written = {name for role in ("user", "assistant", *trained) for name in template.headers_for(role)}
    return {
        each.decode() for each in template.role_header.findall(model.spelling.of(ids)) if each not in written
    }
