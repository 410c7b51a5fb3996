from parity.data.images import drawn

QUESTION = {"type": "text", "text": "What is this?"}
WIDE, TALL = drawn(400, 100), drawn(100, 400)


def asking(*parts):
    return [{"role": "user", "content": [*parts, QUESTION]}]


def answered(*parts):
    return [*asking(*parts), {"role": "assistant", "content": [{"type": "text", "text": "A pier."}]}]


def by_url(url):
    return {"type": "image_url", "image_url": {"url": url}}


def cell(report, backend, suite=""):
    return next(each for each in report.models[0].cells if each.backend == backend and suite in each.suite)
