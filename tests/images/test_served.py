"""The real processor against vLLM's render route, on our probes and on the user's chats and logs."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from parity.backends import LoadOptions
from parity.cases import Chat, Reply
from parity.models import resolve_model
from parity.report.finding_text import finding_block
from tests.findings import errors, finding_of, only_error
from tests.images.chats import QUESTION, TALL, WIDE, answered, asking, by_url, cell
from tests.images.conftest import SMOLVLM
from tests.servers import launch_render, stock_templates
from tests.weights import save_weights

pytestmark = [pytest.mark.usefixtures("needs_vllm"), pytest.mark.xdist_group("images")]
CONFIG = "preprocessor_config.json"


@pytest.fixture
def served(check, small_source):
    return lambda model=small_source, **keys: check(model, **{"backends": ["vllm"], "suites": [], **keys})


def ask(pool, backend, model, case, *flags):
    return pool.load(backend, resolve_model(str(model)), LoadOptions(serve_args=flags)).ask(case)


def test_smolvlm_is_served_the_ids_spans_tiles_and_pixels_of_its_processor(pool, model_folder):
    trained, served = (ask(pool, each, model_folder(SMOLVLM), Chat(asking(WIDE))) for each in ("hf", "vllm"))
    assert trained.agrees_with(served)
    assert trained.images.keys() == served.images.keys() == {"spans", "tiles", "pixels", "sharpness"}
    assert (len(served.ids), len(served.images["spans"]), served.images["tiles"]) == (
        344,
        5,
        [[5, 3, 512, 512]],
    )


def test_hazards_are_warnings_on_our_probes(served):
    report = served(suites=["images"], backends=["rust", "vllm"])
    assert report.verdict == "pass"
    assert (cell(report, "rust").status, cell(report, "vllm").counts.differed) == ("not-applicable", 3)
    assert len(report.findings) == 3
    assert finding_of(report, "image-loading", "EXIF").proof
    assert finding_of(report, "image-loading", "on white").proof
    assert finding_of(report, "special-text-in-content", "own tag").proof


def test_ordinary_chats_agree(served, data):
    stored = {"bytes": None, "path": "stroke.png"}  # `datasets` leaves the transparency to the processor.
    rows = data(
        {"messages": answered(by_url("turned.jpg"))},
        {"messages": answered({"type": "image"}), "images": [stored]},
        {"messages": asking(WIDE, TALL)},
        {"messages": answered(WIDE) + answered(TALL)},
    )
    report = served(chats=rows, backends=["rust", "vllm"])
    assert (report.verdict, report.not_run) == ("pass", [])
    assert [each.counts.agreed for each in report.models[0].cells] == [4, 4, 4]


def test_hazards_are_errors_in_the_users_chats(served, data):
    typed = asking({"type": "text", "text": "Is <image> a tag?"}, WIDE)
    report = served(chats=data({"messages": answered(by_url("stroke.png"))}, {"messages": typed}))
    assert sorted(each.cause for each in errors(report)) == ["image-loading", "special-text-in-content"]
    clear = finding_of(report, "image-loading", "on white")
    assert clear.proof
    assert clear.witness.sides[0].ids == clear.witness.sides[1].ids
    assert "vllm pixels" in "\n".join(finding_block(clear))


@pytest.mark.long
def test_a_finding_with_an_image_is_replayed(served, data, run_cli):
    clear = only_error(served(chats=data({"messages": answered(by_url("stroke.png"))})))
    replayed = run_cli("repro", clear.repro)
    assert (replayed.exit_code, "on white" in replayed.output) == (1, True)


def test_a_withheld_finding_holds_no_image(served, data):
    report = served(chats=data({"messages": answered(by_url("stroke.png"))}), redact=True)
    example = only_error(report).witness
    assert (example.case, [each.images for each in example.sides]) == (None, [None, None])
    assert "<image>×64" in example.sides[0].text


def test_vllm_ignores_do_resize(served, small, data):
    report = served(small.set(CONFIG, do_resize=False), chats=data({"messages": asking(WIDE)}))
    assert finding_of(report, "image-processing", "do_resize").proof
    assert only_error(report)


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--mm-processor-kwargs", {"images_kwargs": {"size": {"longest_edge": 64}}}, "image-processing"),
        ("--chat-template-content-format", "string", "template-renderer"),
        ("--limit-mm-per-prompt", {"image": 1}, "input-handling"),
    ],
)
def test_a_flag_that_changes_an_image_is_named(served, data, flag, value, cause):
    rows = data({"messages": [{"role": "user", "content": [QUESTION, WIDE, WIDE]}]})
    report = served(chats=rows, serve_args=[flag, value if isinstance(value, str) else json.dumps(value)])
    finding = only_error(report)
    assert (finding.cause, flag in finding.summary, finding.proven) == (cause, True, True)


@pytest.mark.parametrize(("resample", "verdict"), [(0, "fail"), (3, "fail"), (1, "pass")])
def test_a_flag_that_resizes_otherwise_than_training_fails(served, resample, verdict):
    """The IDs, the tiles and the means of the pixels stay equal. The model's own value is 1."""
    report = served(
        suites=["images"], serve_args=["--mm-processor-kwargs", json.dumps({"resample": resample})]
    )
    assert report.verdict == verdict
    assert all(each.proven and "--mm-processor-kwargs" in each.summary for each in errors(report))


def test_with_tools_vllm_takes_the_tokenizers_template(served, small):
    small.set("chat_template.json", chat_template=small.template.replace("'Assistant:'", "'Answer:'"))
    report = served(small, suites=["images"])
    assert report.verdict == "pass"
    assert finding_of(report, "template-source", "with tools").proof


def test_logged_images_are_compared(served, pool, small_source, data):
    def logged(part, *flags):
        ids = ask(pool, "vllm", small_source, Chat(asking(part)), *flags).ids
        return {"messages": asking(by_url(part["url"])), "prompt_token_ids": ids}

    assert served(requests=data(logged(WIDE), logged(TALL))).verdict == "pass"
    smaller = logged(WIDE, "--mm-processor-kwargs", '{"size": {"longest_edge": 64}}')
    assert only_error(served(requests=data(smaller))).cause == "image-processing"


@pytest.mark.long
def test_a_running_server_is_compared(served, small_source, small, tmp_path):
    with launch_render(small_source, tmp_path) as (url, _):
        report = served(backends=[url], suites=["images"])
        assert (report.verdict, report.models[0].cells[0].counts.compared) == ("pass", 18)
        report = served(small.set(CONFIG, size={"longest_edge": 64}), backends=[url], suites=["images"])
        assert finding_of(report, "image-processing").severity == "error"


def test_no_url_is_fetched(served, pool, small_source, data):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.png"
        parts = [by_url(url), {"type": "image", "url": url}, {"image_url": url}, WIDE | {"image_url": url}]
        rows = data(*({"messages": asking(each), "prompt_token_ids": [1]} for each in parts[:3]))
        for kind in ("chats", "requests"):
            report = served(**{kind: rows})
            assert report.verdict == "incomplete"
            assert ["never fetched" in each for each in cell(report, "hf").counts.not_compared] == [True]
        for part in parts:  # As in a snapshot or a repro file, which passes no reader.
            ask(pool, "hf", small_source, Chat(asking(part)))
            for case in (Chat(asking(part)), Reply(asking(part), [1])):
                assert ask(pool, "vllm", small_source, case).is_refusal
        assert ask(pool, "hf", small_source, Chat(asking(WIDE), template_kwargs={"images": [url]})).ids
        server.shutdown()
    assert asked == []


def test_a_model_that_lost_its_processor_does_not_pass(served, small):
    (small / CONFIG).unlink()
    report = served(small, suites=["images"])
    assert report.verdict == "incomplete"
    assert "AutoProcessor cannot load" in report.not_run[0].reason


def test_an_adapter_is_served_with_its_base_models_processor(served, small, small_source, data):
    (small / "config.json").unlink()
    small.set("adapter_config.json", base_model_name_or_path=str(small_source), peft_type="LORA")
    lora = {"base_model.model.model.text_model.layers.0.self_attn.q_proj.lora_A.weight": 8}
    save_weights(small.path, lora, "adapter_model.safetensors")
    report = served(small.set(CONFIG, size={"longest_edge": 64}))
    assert "the processor changed: size" in only_error(report).summary
    for name in (CONFIG, "processor_config.json"):
        (small / name).unlink()
    assert served(small, chats=data({"messages": asking(WIDE)})).verdict == "pass"


def test_texts_beside_images_reach_a_template_that_prints_only_parts(served, pool, small, data):
    template = stock_templates()["smolvlm"].read_text()
    small.set("chat_template.json", chat_template=template).set(chat_template=template)
    texts = [{"role": "user", "content": QUESTION["text"]}, {"role": "assistant", "content": "A pier."}]
    row = {"messages": texts, "images": [WIDE["url"]]}
    ids = ask(pool, "hf", small, Chat(answered(WIDE), False)).ids
    prompt = ask(pool, "hf", small, Chat(asking())).ids
    for kind, given, verdict in (
        ("chats", row, "pass"),
        ("trained", row | {"input_ids": ids, "labels": ids}, "pass"),
        ("requests", {"messages": texts[:1], "prompt_token_ids": prompt}, "pass"),
        ("requests", {"messages": texts[:1], "prompt_token_ids": prompt[1:]}, "fail"),
    ):
        assert served(small, backends=[], **{kind: data(given)}).verdict == verdict, kind


def test_texts_alone_reach_a_template_that_prints_only_parts(served, pool, small, data):
    from transformers import AutoProcessor
    from trl.data_utils import prepare_multimodal_messages

    template = stock_templates()["smolvlm"].read_text()
    small.set("chat_template.json", chat_template=template).set(chat_template=template)
    texts = [{"role": "user", "content": QUESTION["text"]}, {"role": "assistant", "content": "A pier."}]
    processor = AutoProcessor.from_pretrained(small.path)
    (ids,) = processor.apply_chat_template(prepare_multimodal_messages(texts), tokenize=True)
    emptied = processor.tokenizer.apply_chat_template(texts, chat_template=template, return_dict=False)
    for kind, given, verdict in (
        ("chats", {"messages": texts}, "pass"),
        ("trained", {"messages": texts, "input_ids": ids, "labels": ids}, "pass"),
        ("trained", {"input_ids": ids, "labels": ids}, "pass"),
        ("trained", {"messages": texts, "input_ids": emptied, "labels": emptied}, "fail"),
    ):
        report = served(small, backends=["rust", "vllm"], **{kind: data(given)})
        assert report.verdict == verdict, (kind, [each.summary for each in report.findings])
    report = served(small, suites=["chat", "turns", "invariants"], backends=["rust", "vllm"])
    assert report.verdict == "pass", [each.summary for each in errors(report)]


def test_a_template_that_writes_no_image_does_not_pass(served, small):
    template = small.template.replace("'<image>'", "''")
    small.set("chat_template.json", chat_template=template).set(chat_template=template)
    report = served(small, suites=["images"])
    assert report.verdict == "incomplete"
    assert "most chats with an image" in report.not_run[0].reason
