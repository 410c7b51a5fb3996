"""The images of a logged request."""

from msgspec.structs import replace

from parity.backends import Side
from parity.cases import Chat
from parity.cases.logged import LoggedPrompt, LoggedRequest
from parity.compare.images import NOT_COMPARED, gap_in
from parity.data import Source
from parity.data.images import DATASETS, with_images

_CUT = "a request with an image and `truncate_prompt_tokens` or `add_special_tokens` cannot be replayed"


def with_logged_images(row: LoggedRequest, file: Source) -> LoggedRequest:
    """A log does not show how training opened images, so they are opened as the server does it."""

    def read(prompt: LoggedPrompt) -> LoggedPrompt:
        if not isinstance(prompt.case, Chat):
            return prompt
        chat = replace(prompt.case, messages=with_images(prompt.case.messages, {}, file, keeps_pixels=False))
        return replace(prompt, case=chat.with_images_opened_by(DATASETS))

    return replace(row, prompts=list(map(read, row.prompts)))


def if_comparable(row: LoggedRequest, reference: Side) -> LoggedRequest:
    """Returns the row, or one that says why its media keep it from being compared."""
    for prompt in row.prompts:
        if isinstance(prompt.case, Chat):
            if gap := gap_in(prompt.case.messages, reference):
                return LoggedRequest([], gap=NOT_COMPARED[gap])
            if (prompt.truncate or prompt.add_special_tokens) and prompt.case.has_images:
                return LoggedRequest([], gap=_CUT)
    return row
