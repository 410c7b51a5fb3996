"""A processor whose tokens grow with the image, up to a limit that only a large photo reaches."""

import json

import pytest

from tests.findings import errors, finding_of
from tests.folders import Folder

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("images")]
TRAINED, LOWER = 2_400_000, 1_800_000
_TOKENS = {
    "image": "<|image_pad|>",
    "video": "<|video_pad|>",
    "vision_start": "<|vision_start|>",
    "vision_end": "<|vision_end|>",
}
_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}:{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}{{ eos_token }}{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


def sized(most):
    return {"size": {"shortest_edge": 3136, "longest_edge": most}}


@pytest.fixture(scope="module")
def model(tiny_model, tmp_path_factory):
    import transformers as library

    folder = tmp_path_factory.mktemp("limited")
    tokenizer = library.AutoTokenizer.from_pretrained(tiny_model)
    tokenizer.add_tokens(list(_TOKENS.values()), special_tokens=True)
    images, videos = library.Qwen2VLImageProcessor(**sized(TRAINED)), library.Qwen2VLVideoProcessor()
    library.Qwen2VLProcessor(images, tokenizer, videos, chat_template=_TEMPLATE).save_pretrained(folder)
    ids = {f"{name}_token_id": tokenizer.convert_tokens_to_ids(text) for name, text in _TOKENS.items()}
    text = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    architectures = ["Qwen2VLForConditionalGeneration"]
    library.Qwen2VLConfig(text_config=text, architectures=architectures, **ids).save_pretrained(folder)
    return folder


def test_a_lower_limit_than_the_baselines_is_an_error(diff, model, tmp_path):
    shipped = Folder(model, tmp_path / "shipped")
    settings = shipped.read("processor_config.json")["image_processor"]
    shipped.set("processor_config.json", image_processor=settings | sized(LOWER))
    assert finding_of(diff(model, shipped), "image-processing", "size was").severity == "error"


@pytest.mark.parametrize(
    ("flags", "causes"),
    [
        ([], []),
        (["--max-model-len", "2500"], []),
        (["--mm-processor-kwargs", json.dumps({"max_pixels": LOWER})], ["image-processing"]),
    ],
    ids=["as saved", "a short context", "a lower limit"],
)
def test_only_another_limit_fails_when_served(check, model, needs_vllm, flags, causes):
    report = check(model, backends=["vllm"], suites=["images"], serve_args=flags)
    assert ([each.cause for each in errors(report)], report.not_run) == (causes, [])


def test_swapped_image_and_video_tokens_are_an_error(check, diff, model, needs_vllm, tmp_path):
    shipped = Folder(model, tmp_path / "shipped")
    image, video = (shipped.read("config.json")[f"{each}_token_id"] for each in ("image", "video"))
    shipped.set("config.json", image_token_id=video, video_token_id=image)
    for report in (diff(model, shipped), check(shipped, backends=["vllm"], suites=["images"])):
        assert finding_of(report, "image-processing", "config.json names").severity == "error"
