"""Asks transformers and vLLM directly what a folder is served as. It shares no code with the product.

It runs in a process of its own, which imports vLLM once and answers a JSON request on each line.
"""

import json
import logging
import os
import runpy
import subprocess
import sys
import time


class Oracle:
    def __init__(self):
        quiet = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | quiet | {"VLLM_PLUGINS": "", "TRANSFORMERS_VERBOSITY": "error"},
            text=True,
        )

    def _ask(self, function, *arguments):
        print(json.dumps([function, arguments], default=str), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def stop_ids(self, model, tokenizer=None):
        """Returns the IDs on which vLLM stops, or None if it cannot load the model's config."""
        return self._ask("_stop_ids", model, tokenizer or model)

    def stop_ids_with(self, model, **flags):
        """Returns the same for a model that is served with these flags."""
        return self._ask("_stop_ids_with", model, flags)

    def trained_ids(self, tokenizer, texts, chats):
        """Returns the IDs that transformers gives each text and chat, or None if it cannot load it."""
        return self._ask("_trained_ids", tokenizer, texts, chats)

    def served_ids(self, tokenizer, texts, chats):
        """Returns the same for the tokenizer that vLLM loads."""
        return self._ask("_served_ids", tokenizer, texts, chats)

    def resave(self, tokenizer, folder):
        self._ask("_resave", tokenizer, folder)

    def run(self, function, *arguments):
        """Calls a function of another test module, here where the libraries are imported already."""
        return self._ask("_run", function.__code__.co_filename, function.__name__, arguments)

    def close(self):
        self._process.communicate()


def _or_none(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except Exception:
        return None


def _stop_ids(model, tokenizer):
    from vllm import SamplingParams
    from vllm.tokenizers import get_tokenizer
    from vllm.transformers_utils.config import get_config, try_get_generation_config

    loaded = _or_none(get_tokenizer, tokenizer, tokenizer_mode="hf")
    if loaded is None or _or_none(get_config, model, trust_remote_code=False) is None:
        return None
    config, params = try_get_generation_config(model, trust_remote_code=False), SamplingParams()
    params.update_from_generation_config(config.to_diff_dict() if config else {}, loaded.eos_token_id)
    return sorted(params.all_stop_token_ids)


def _stop_ids_with(model, flags):
    from vllm import SamplingParams
    from vllm.config import ModelConfig
    from vllm.tokenizers import get_tokenizer

    # Its constructor would import the model's architecture, which has no part in this.
    config, params = object.__new__(ModelConfig), SamplingParams()
    vars(config).update(model=model, override_generation_config={}, _hf_config_revision=None)
    vars(config).update(flags)
    params.update_from_generation_config(
        config.try_get_generation_config(), get_tokenizer(model).eos_token_id
    )
    return sorted({*params.all_stop_token_ids, *config.get_diff_sampling_param().get("stop_token_ids", ())})


def _ids(tokenizer, texts, chats):
    if tokenizer is None:
        return None
    options = {"tokenize": True, "return_dict": False, "add_generation_prompt": True}
    return [_or_none(tokenizer.encode, text) for text in texts] + [
        _or_none(tokenizer.apply_chat_template, chat, **options) for chat in chats
    ]


def _trained_ids(folder, texts, chats):
    from transformers import AutoTokenizer

    return _ids(_or_none(AutoTokenizer.from_pretrained, folder), texts, chats)


def _served_ids(folder, texts, chats):
    from vllm.tokenizers import get_tokenizer

    return _ids(_or_none(get_tokenizer, folder), texts, chats)


def _run(file, name, arguments):
    return runpy.run_path(file)[name](*arguments)


def _resave(source, folder):
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(source).save_pretrained(folder)


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Libraries print.
    logging.disable()  # A damaged folder is the rule here.
    time.sleep = lambda seconds: None  # vLLM waits before it looks for a missing config again.
    for line in sys.stdin:
        name, given = json.loads(line)
        print(json.dumps(globals()[name](*given)), file=replies, flush=True)
