"""A finding as a standalone program for an upstream bug report. It needs nothing of ours."""

import json
from typing import Any

from parity.backends import BackendInfo, kind_of
from parity.cases import Batch, Case, Chat, Decode, Encode, Pad, Stream, TokenPrompt
from parity.cases.table_probe import TableProbe
from parity.explain.finding import Witness

_LOADERS = {
    "hf": ["from transformers import AutoTokenizer", "tokenizer = AutoTokenizer.from_pretrained({model})"],
    "rust": [
        "import parity",
        "from transformers import AutoTokenizer",
        "tokenizer = parity.swap(AutoTokenizer.from_pretrained({model}))",
    ],
    "vllm": [
        "from vllm.tokenizers import get_tokenizer",
        "tokenizer = get_tokenizer({model}, tokenizer_mode={mode})",
    ],
    "tokenizers": [
        "from tokenizers import Tokenizer",
        "from transformers.utils import cached_file",
        'tokenizer = Tokenizer.from_file(cached_file({model}, "tokenizer.json"))',
    ],
    "fastokens": [
        "from fastokens import Tokenizer",
        "from transformers.utils import cached_file",
        'tokenizer = Tokenizer.from_file(cached_file({model}, "tokenizer.json"))',
    ],
    "sentencepiece": [
        "from sentencepiece import SentencePieceProcessor",
        "from transformers.utils import cached_file",
        'tokenizer = SentencePieceProcessor(model_file=cached_file({model}, "tokenizer.model"))',
    ],
}
_VLLM_STREAM = """\
from vllm import SamplingParams
from vllm.v1.engine import EngineCoreRequest, detokenizer
params = SamplingParams(skip_special_tokens={skip}, stop={stop})
request = EngineCoreRequest(request_id="0", prompt_token_ids={prompt}, mm_features=None,
    sampling_params=params, pooling_params=None, arrival_time=0.0,
    lora_request=None, cache_salt=None, data_parallel_rank=None)
stream = detokenizer.{start}(tokenizer, request)
for token in {output}:
    if stream.update([token], False):
        break
print(ascii(stream.output_text))"""


def _literal(value: object) -> str:
    return ascii(value).replace("##[", "##\\x5b").replace("##vso[", "##vso\\x5b")


def _body(fields: dict[str, Any]) -> str:
    given = {name: value for name, value in fields.items() if value is not None}
    return json.dumps(given).replace("##", "#\\u0023")


def _options(**options: object) -> str:
    return "".join(f", {name}={_literal(value)}" for name, value in options.items() if value is not None)


def _on_transformers(case: Case, library: str) -> str | None:
    match case:
        case Encode():
            cut = {"truncation": True, "max_length": case.truncate} if case.truncate else {}
            options = _options(
                text_pair=case.pair,
                add_special_tokens=case.add_special_tokens,
                split_special_tokens=case.split_special_tokens or None,
                **cut,
            )
            return (
                'tokenizer.truncation_side = "left"\n' * bool(cut)
                + f'print(tokenizer({_literal(case.text)}{options})["input_ids"])'
            )
        case Decode():
            clean_up = None if library == "vllm" else case.clean_up
            options = _options(
                skip_special_tokens=case.skip_special_tokens, clean_up_tokenization_spaces=clean_up
            )
            return f"print(ascii(tokenizer.decode({case.ids}{options})))"
        case Stream() if library == "vllm":
            start = "SlowIncrementalDetokenizer" if case.slow else "IncrementalDetokenizer.from_new_request"
            return _VLLM_STREAM.format(
                skip=case.skip_special_tokens,
                stop=_literal(case.stop),
                prompt=case.prompt,
                output=case.output,
                start=start,
            )
        case Stream():
            calls = [
                f"tokenizer.decode({ids}, skip_special_tokens={case.skip_special_tokens})"
                for ids in (case.prompt, case.prompt + case.output)
            ]
            return (
                f"print(ascii({calls[0]}), ascii({calls[1]}))  # the prompt, and the whole"
                if library == "hf"
                else None
            )
        case Chat() if library != "vllm":
            options = _options(
                add_generation_prompt=case.add_generation_prompt,
                continue_final_message=case.continue_final_message,
                tools=case.tools,
                chat_template=case.template,
            )
            return (
                f"# A template that prints the date was given {_literal(case.date)}.\n"
                f"print(tokenizer.apply_chat_template({_literal(case.messages)}{options}, "
                f"return_dict=False, **{_literal(case.template_kwargs)}))"
            )
        case Batch() | Pad():
            padding = "tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token\n" * isinstance(
                case, Pad
            )
            options = "padding=True" if padding else "add_special_tokens=False"
            return f'{padding}print(tokenizer({_literal(case.texts)}, {options})["input_ids"])'
    return None


def _on_file_reader(case: Case, library: str) -> str | None:
    match case:
        case Encode() if library == "sentencepiece":
            return f"print(tokenizer.encode({_literal(case.text)}, add_bos={case.add_special_tokens}))"
        case Encode():
            options = _options(
                pair=case.pair,
                add_special_tokens=case.add_special_tokens,
                split_special_tokens=case.split_special_tokens or None,
            )
            return f"print(tokenizer.encode({_literal(case.text)}{options}).ids)"
        case Decode():
            skip = "" if library == "sentencepiece" else f", {case.skip_special_tokens}"
            return f"print(ascii(tokenizer.decode({case.ids}{skip})))"
        case Batch():
            return (
                f"print([row.ids for row in tokenizer.encode_batch({_literal(case.texts)}, "
                "add_special_tokens=False)])"
            )
        case Stream() if library == "tokenizers":
            return (
                f"from tokenizers.decoders import DecodeStream\nstream = DecodeStream({case.prompt}, "
                f"{case.skip_special_tokens})\n"
                f'print(ascii("".join(stream.step(tokenizer, token) or "" for token in {case.output})))'
            )
    return None


def _request(case: Case) -> str:
    """For a side that is a server, or that has no short call."""
    match case:
        case Encode():
            body = {
                "prompt": case.text,
                "add_special_tokens": case.add_special_tokens,
                "truncate_prompt_tokens": case.truncate,
            }
            return f"# POST /v1/completions/render {_body(body)}"
        case TokenPrompt():
            return f"# POST /v1/completions/render {_body({'prompt': case.ids})}"
        case Chat():
            body = {
                "messages": case.messages,
                "add_generation_prompt": case.add_generation_prompt,
                "continue_final_message": case.continue_final_message,
                "tools": case.tools,
                "chat_template": case.template,
                "chat_template_kwargs": case.template_kwargs,
            }
            return f"# POST /v1/chat/completions/render {_body(body)}"
    return f"# {_literal(case)}"


def render_snippet(
    witness: Witness, sides: list[tuple[BackendInfo, str | None]], on_saved_copy: bool = False
) -> str | None:
    """`sides` holds each backend with its model. None where the finding has no input to run."""
    case = witness.case
    if case is None or isinstance(case, TableProbe):
        return None
    blocks: list[str] = []
    for (backend, model), result in zip(sides, witness.sides, strict=False):
        kind = kind_of(backend.name)
        library = "vllm" if kind in ("vllm+rust", "vllm-mistral") else kind
        call = None
        if model is not None and library in _LOADERS:
            call = (_on_transformers if library in ("hf", "rust", "vllm") else _on_file_reader)(case, library)
        is_saved = on_saved_copy and bool(blocks)
        names = {
            "model": '"saved"' if is_saved else _literal(model),
            "mode": _literal(backend.mode or "auto"),
        }
        loader = [line.format(**names) for line in _LOADERS[library]] if call else []
        if is_saved:
            saving = f'AutoTokenizer.from_pretrained({_literal(model)}).save_pretrained("saved")'
            loader[:0] = [_LOADERS["hf"][0], saving]
        loader[:0] = ["from vllm.plugins import load_general_plugins", "load_general_plugins()"] * (
            kind == "vllm+rust" and bool(call)
        )
        seen = (result.error or result.text) if result.ids is None else result.ids
        blocks.append(
            "\n".join(
                [
                    f"# {_literal({kind: backend.versions})}",
                    *loader,
                    call or _request(case),
                    f"# gave {_literal(seen)}",
                ]
            )
        )
    return "\n\n".join(blocks) + "\n"
