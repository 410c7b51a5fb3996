"""Images that clients send by the Responses API and the Messages API."""

import pytest

from parity.backends import LoadOptions
from parity.cases import ApiChat, Chat
from parity.models import resolve_model
from tests.findings import errors, finding_of
from tests.images.chats import QUESTION, TALL, WIDE, answered, asking, by_url, cell

pytestmark = [pytest.mark.usefixtures("needs_vllm"), pytest.mark.xdist_group("images")]
APIS = ["responses", "messages"]


@pytest.fixture
def served(check, small_source):
    return lambda **keys: check(small_source, **{"backends": ["vllm"], "suites": [], "apis": APIS, **keys})


@pytest.mark.parametrize("api", APIS)
def test_the_ids_spans_tiles_and_pixels_are_those_of_the_processor(pool, small_source, api):
    model, chat = resolve_model(str(small_source)), Chat(asking(WIDE, TALL))
    trained = pool.load("hf", model, LoadOptions()).ask(chat)
    served = pool.load("vllm", model, LoadOptions()).ask(ApiChat.of(chat, api))
    assert trained.agrees_with(served) and served.images.keys() == {"spans", "tiles", "pixels", "sharpness"}


def test_the_users_images_are_sent_by_each_api(served, data):
    report = served(chats=data({"messages": answered(by_url("turned.jpg"))}, {"messages": asking(WIDE)}))
    assert (report.verdict, report.not_run, cell(report, "vllm").counts.agreed) == ("pass", [], 2)
    report = served(chats=data({"messages": answered(by_url("stroke.png"))}))
    assert [each.cause for each in errors(report)] == ["image-loading"]


def test_the_suite_has_images(served):
    report = served(suites=["apis"])
    assert report.verdict == "pass", [each.summary for each in errors(report)]
    assert isinstance(finding_of(report, "image-loading", "EXIF").witness.case, ApiChat)
    assert finding_of(report, "template-renderer", "`tool_result`").proof


@pytest.mark.parametrize("api", APIS)
def test_a_logged_image_is_compared_and_never_fetched(served, data, pool, small_source, api):
    def logged(url, like):
        ids = pool.load("hf", resolve_model(str(small_source)), LoadOptions()).ask(Chat(asking(like))).ids
        source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
        image = {"type": "image", "source": source if "," in url else {"type": "url", "url": url}}
        body = {"messages": [{"role": "user", "content": [image, QUESTION]}]}
        if api == "responses":
            content = [{"type": "input_image", "image_url": url}, QUESTION | {"type": "input_text"}]
            body = {"input": [{"role": "user", "content": content}]}
        return {"request": body, "prompt_token_ids": ids}

    rows = logged(WIDE["url"], WIDE), logged(WIDE["url"], TALL), logged("http://127.0.0.1:1/a.png", WIDE)
    report = served(requests=data(*rows))
    counts = cell(report, "hf").counts
    assert (counts.agreed, counts.differed, counts.uncompared) == (1, 1, 1)
    assert [each.cause for each in errors(report)] == ["image-processing"]
