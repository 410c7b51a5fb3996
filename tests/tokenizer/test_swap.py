"""A swapped tokenizer behaves as the one it was made from. `test_transformers4.py` runs this file again."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers
from transformers import AddedToken, AutoTokenizer, BatchEncoding, PreTrainedTokenizerFast

import parity
from parity.tokenizer import UnsupportedTokenizerError, core_calls
from tests.tokenizer.support import REAL_STREAM, columns, sample_texts, streamed

TEXTS = [
    "Hello, wörld!  It's 2024 </s> 你好 🦜",
    " a<unk>,b\r\n",
    "",
    "one two three four five six seven eight nine",
]
WORDS = [text.split() for text in TEXTS if text]
EVERYTHING = {
    "return_offsets_mapping": True,
    "return_special_tokens_mask": True,
    "return_token_type_ids": True,
    "return_length": True,
}


@pytest.fixture(
    scope="module", params=["tinyllama", "mistral", "sentencepiece", "smollm3", "roberta-base", "bert", "t5"]
)
def both(request, folder):
    options = {"add_prefix_space": True} if request.param == "roberta-base" else {}
    stock = AutoTokenizer.from_pretrained(folder(request.param), **options)
    stock.pad_token = stock.pad_token or stock.eos_token
    return stock, parity.swap(stock)


@pytest.fixture
def fresh(folder):
    """A pair that a test may change."""
    stock = AutoTokenizer.from_pretrained(folder("sentencepiece"))
    return stock, parity.swap(stock)


def plain(value):
    if isinstance(value, BatchEncoding):
        return {key: plain(column) for key, column in value.items()}, [
            columns(row) for row in value.encodings or []
        ]
    return (type(value), value.tolist()) if hasattr(value, "tolist") else value


def agree(both, call, operation="encode"):
    """The call gives the same on both, and only on the swapped one does the core answer."""
    stock, swapped = both
    before = core_calls(swapped)
    expected = plain(call(stock))
    assert core_calls(swapped) == before
    assert plain(call(swapped)) == expected
    assert operation is None or core_calls(swapped)[operation] > before[operation]
    return expected


class Mute:
    """A real backend that describes its pipeline, but fails if it is asked for an answer."""

    def __init__(self, real):
        self.real = real

    def __getattr__(self, name):
        assert name not in (
            "encode",
            "encode_batch",
            "encode_batch_fast",
            "decode",
            "decode_batch",
            "post_process",
        )
        return getattr(self.real, name)


def test_the_core_answers_and_the_original_is_untouched(fresh):
    stock, swapped = fresh
    backend, state = stock._tokenizer, stock._tokenizer.to_str()
    assert core_calls(stock) is None
    assert type(swapped) is type(stock)
    swapped._tokenizer._description = Mute(swapped._tokenizer._description)
    ids = agree(fresh, lambda tok: tok.encode(TEXTS[0]))
    agree(fresh, lambda tok: tok(TEXTS, **EVERYTHING))
    agree(fresh, lambda tok: tok.decode(ids), "decode")
    swapped.add_tokens(["<new>"])
    swapped._tokenizer._description = swapped._tokenizer._description.real
    swapped(TEXTS, truncation=True, max_length=3)
    assert stock._tokenizer is backend
    assert type(backend) is tokenizers.Tokenizer
    assert backend.to_str() == state


def test_it_is_built_from_the_live_backend(folder):
    stock = AutoTokenizer.from_pretrained(folder("sentencepiece"))
    stock.backend_tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    written = parity.Tokenizer.from_pretrained(folder("sentencepiece"))
    assert agree(
        (stock, parity.swap(stock)), lambda tok: tok.encode("HI", add_special_tokens=False)
    ) != written.encode("HI")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"add_special_tokens": False},
        {"padding": True, "pad_to_multiple_of": 8},
        {"padding": "max_length", "max_length": 40, "padding_side": "left"},
        {"truncation": True, "max_length": 12},
        {
            "truncation": True,
            "max_length": 14,
            "stride": 2,
            "return_overflowing_tokens": True,
            "padding": True,
        },
        {"truncation": True, "max_length": 12, "padding": True, "return_tensors": "np"},
        {"split_special_tokens": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_call(both, options):
    options = options | EVERYTHING
    agree(both, lambda tok: tok(TEXTS, **options))
    agree(both, lambda tok: tok(TEXTS[0], **options))
    agree(both, lambda tok: tok(TEXTS, TEXTS[::-1], **options))
    agree(both, lambda tok: tok(WORDS, is_split_into_words=True, **options))
    agree(both, lambda tok: tok(WORDS[0], WORDS[1], is_split_into_words=True, **options))


def test_many_texts(both):
    agree(both, lambda tok: tok(sample_texts(300)))


def test_torch_tensors(fresh):
    pytest.importorskip("torch")
    agree(fresh, lambda tok: tok(TEXTS[0], return_tensors="pt"))
    agree(fresh, lambda tok: tok.batch_decode(tok(TEXTS[0], return_tensors="pt").input_ids), "decode")


def test_positions(both):
    def positions(tok):
        batch = tok(TEXTS[0], TEXTS[3])
        tokens = range(len(batch.input_ids))
        return (
            (batch.tokens(), batch.word_ids(), batch.sequence_ids(), batch.n_sequences),
            [(batch.token_to_chars(n), batch.token_to_word(n), batch.token_to_sequence(n)) for n in tokens],
            [
                (batch.char_to_token(0, n, side), batch.char_to_word(0, n, side))
                for n in range(45)
                for side in (0, 1)
            ],
            [batch.word_to_tokens(0, n, side) for n in range(9) for side in (0, 1)],
        )

    agree(both, positions)


def test_an_encoding_can_be_changed_copied_and_passed_on(fresh):
    def changed(tok):
        encoding = tok.backend_tokenizer.encode(TEXTS[3], add_special_tokens=False)
        encoding.truncate(4, stride=1)
        encoding.pad(6, direction="left")
        return columns(encoding), columns(tok.backend_tokenizer.post_process(encoding)), repr(encoding)

    agree(fresh, changed)
    agree(fresh, lambda tok: pickle.loads(pickle.dumps(tok(TEXTS))))
    agree(fresh, lambda tok: copy.deepcopy(tok(TEXTS)))
    agree(fresh, lambda tok: BatchEncoding({}, tok(TEXTS)[0]))


def test_tokens_and_decoding(both):
    tokens = agree(both, lambda tok: tok.tokenize(TEXTS[0]))
    ids = agree(both, lambda tok: tok.convert_tokens_to_ids(tokens), None)
    agree(
        both,
        lambda tok: (tok.convert_ids_to_tokens(ids), tok.convert_tokens_to_string(tokens), len(tok)),
        None,
    )
    for skip in (False, True):
        agree(both, lambda tok, skip=skip: tok.decode(np.array(ids), skip_special_tokens=skip), "decode")
        agree(
            both,
            lambda tok, skip=skip: tok.batch_decode([ids, ids[:-1], []], skip_special_tokens=skip),
            "decode",
        )


def test_streams(both):
    stock, swapped = both
    ids = stock.encode(TEXTS[0])
    real = REAL_STREAM(ids[:3], True)
    expected = streamed(lambda token: real.step(stock._tokenizer, token), ids[3:])

    def stream(tok):
        stream = tokenizers.decoders.DecodeStream(ids=ids[:3], skip_special_tokens=True)
        return streamed(lambda token: stream.step(tok._tokenizer, token), ids[3:])

    assert agree(both, stream, "stream") == expected

    original = tokenizers.decoders.DecodeStream(ids[:3], True)
    original.step(swapped._tokenizer, ids[3])
    twin = copy.copy(original)
    assert original.step(swapped._tokenizer, ids[4:]) == "".join(filter(None, expected[1:]))
    assert streamed(lambda token: twin.step(swapped._tokenizer, token), ids[4:]) == expected[1:]


@pytest.mark.parametrize("bad", [["a", None], ["a", 7], ["\ud800"], [("a", "b", "c")]], ids=ascii)
def test_bad_input_is_the_same_kind_of_error(fresh, bad):
    for tok in fresh:
        with pytest.raises(TypeError):
            tok(bad)


def test_tokens_added_after_the_swap(fresh):
    text = "a<new> foo  <x>  b foobar <s>"
    agree(fresh, lambda tok: tok(text))
    for tok in fresh:
        tok.backend_tokenizer.normalizer = tokenizers.normalizers.Prepend("▁")
        tok.add_tokens(["<new>", AddedToken("foo", single_word=True), "a<new>"])
        tok.add_special_tokens({"pad_token": AddedToken("<x>", lstrip=True, rstrip=True)})
        # It stays special in the running tokenizer, though its JSON says otherwise.
        tok.backend_tokenizer.add_tokens([AddedToken("<s>", special=False, normalized=False)])
    ids = agree(fresh, lambda tok: tok.encode(text))
    assert fresh[0].pad_token_id in ids
    agree(fresh, lambda tok: tok([text, ""], padding=True, split_special_tokens=True))
    agree(fresh, lambda tok: [tok.decode(ids, skip_special_tokens=skip) for skip in (False, True)], "decode")


def test_components_changed_after_the_swap(fresh):
    handles = [tokenizers.normalizers.Prepend("x") for _ in fresh]
    seen = [agree(fresh, lambda tok: tok.encode("a b"))]
    for change in (
        lambda tok, handle: setattr(tok, "add_eos_token", True),
        lambda tok, handle: setattr(tok.backend_tokenizer, "normalizer", handle),
        lambda tok, handle: setattr(handle, "prepend", "yz"),
        lambda tok, handle: setattr(tok.backend_tokenizer.model, "end_of_word_suffix", "!"),
    ):
        for tok, handle in zip(fresh, handles, strict=True):
            change(tok, handle)
        fresh[0].backend_tokenizer.model._clear_cache()
        seen.append(agree(fresh, lambda tok: tok.encode("a b")))
    assert len(set(map(tuple, seen))) == len(seen)
    fresh[1].backend_tokenizer.model.dropout = 0.5
    with pytest.raises(UnsupportedTokenizerError, match="dropout"):
        fresh[1].encode("a")


def test_chat_template_with_assistant_mask(both):
    template = (
        "{% for m in messages %}{{ m.role }}: {% if m.role == 'assistant' %}{% generation %}{{ m.content }}"
        "{% endgeneration %}{% else %}{{ m.content }}{% endif %}{{ eos_token or sep_token }}{% endfor %}"
    )
    chat = [{"role": "user", "content": TEXTS[0]}, {"role": "assistant", "content": "Très bien 🦜"}]
    options = {"chat_template": template, "return_dict": True, "return_assistant_tokens_mask": True}
    data, _ = agree(both, lambda tok: tok.apply_chat_template(chat, **options))
    assert set(data["assistant_masks"]) == {0, 1}


def test_saves_the_same_files(both, tmp_path):
    for name, tok in zip("ab", both, strict=True):
        tok("a")
        tok.save_pretrained(tmp_path / name)
    stock, swapped = ({file.name: file.read_bytes() for file in (tmp_path / name).iterdir()} for name in "ab")
    assert "tokenizer.json" in stock
    assert stock == swapped


def test_copies_stay_on_the_core_and_go_their_own_way(fresh):
    stock, swapped = fresh
    for twin in (pickle.loads(pickle.dumps(swapped)), copy.deepcopy(swapped), parity.swap(swapped)):
        agree((stock, twin), lambda tok: tok(TEXTS))
        twin.add_tokens(["Hello"])
        assert twin.encode(TEXTS[0]) != agree(fresh, lambda tok: tok.encode(TEXTS[0]))


def test_training_a_new_one_from_it(fresh):
    new = [tok.train_new_from_iterator(["abab abc"] * 5, 20, show_progress=False) for tok in fresh]
    assert new[0].tokenize("abab abc") == new[1].tokenize("abab abc")


def test_many_threads(fresh):
    stock, swapped = fresh
    texts = sample_texts(400)
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda text: swapped(text, return_offsets_mapping=True).data, texts))
    assert answers == [stock(text, return_offsets_mapping=True).data for text in texts]


def test_a_fork_after_use(fresh):
    texts = sample_texts(3000)
    expected = fresh[1](texts).input_ids

    def child():
        assert fresh[1](texts).input_ids == expected

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


@pytest.mark.slow
def test_datasets_map_with_several_processes(fresh):
    datasets = pytest.importorskip("datasets")
    stock, swapped = fresh
    texts = sample_texts(200)

    def encode(rows):
        before = core_calls(swapped)["encode"]
        ids = swapped(rows["text"]).input_ids
        return {"ids": ids, "answered": [core_calls(swapped)["encode"] - before] * len(ids)}

    mapped = datasets.Dataset.from_dict({"text": texts}).map(encode, batched=True, num_proc=2).to_dict()
    assert mapped["ids"] == stock(texts).input_ids
    assert set(mapped["answered"]) == {1}


@pytest.mark.skipif(not hasattr(tokenizers.models.Unigram, "alpha"), reason="this tokenizers cannot sample")
def test_a_unigram_model_that_samples_is_refused(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder("t5"))
    tokenizer.backend_tokenizer.model.alpha = 0.5
    with pytest.raises(UnsupportedTokenizerError, match="sampling"):
        parity.swap(tokenizer)


def test_what_else_cannot_be_swapped():
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(tokenizers.models.BPE(dropout=0.1))
    )
    with pytest.raises(UnsupportedTokenizerError, match="dropout"):
        parity.swap(tokenizer)
    tokenizer.backend_tokenizer.normalizer = tokenizers.normalizers.Normalizer.custom(object())
    with pytest.raises(UnsupportedTokenizerError, match="written in Python"):
        parity.swap(tokenizer)
    with pytest.raises(UnsupportedTokenizerError, match="no `tokenizers` backend"):
        parity.swap("gpt2")


def test_tokenizers_calls_that_need_real_encodings_take_ours(both):
    real = both[0].backend_tokenizer

    def results(tokenizer):
        first, second = tokenizer([TEXTS[0], TEXTS[3]], add_special_tokens=False).encodings
        theirs = real.encode(TEXTS[1])
        second.truncate(4, stride=1)
        made = [
            tokenizers.Encoding.merge([first, theirs, second]),
            tokenizers.Encoding.merge(encodings=(first, second), growing_offsets=False),
            first.merge([second, first]),
            real.post_process(first, pair=second),
            real.post_processor.process(first, second, add_special_tokens=False),
            tokenizer.backend_tokenizer.post_process(first),
            tokenizer.backend_tokenizer.post_processor.process(first),
        ]
        return list(map(columns, made))

    agree(both, results)
    with pytest.raises(TypeError):
        tokenizers.Encoding.merge(["no encoding"])


def test_native_code_takes_a_materialized_encoding(fresh):
    encoding = fresh[1]("Hello").encodings[0]
    with pytest.raises(TypeError):
        tokenizers.Encoding.pad(encoding, 8)
    tokenizers.Encoding.pad(encoding.materialize(), 8)
    assert len(encoding.ids) == 8
