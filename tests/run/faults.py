"""The edits of the tiny model that `composed` draws from, and the inputs that the oracle is asked about."""

import json

from tests.tiny_model import END, PAD, START, TURN

CONFIG, GENERATION, SETTINGS = "config.json", "generation_config.json", "tokenizer_config.json"
TEXTS = [
    "The tide is high at 12:30, and the tide is low at 18:45. What is the weather in the harbour?",
    "Hello, world! You are a helpful assistant. The user asks, and the assistant answers.\n\n",
    '  {"name":"Ada","city":"Paris","amount":120.50} Un café, the ﬁrst <plan> ',
    f"a {END} b{PAD} c {TURN}d{START}",
]
_TURNS = [{"role": role, "content": f" A {role} here. "} for role in ("system", "user", "assistant", "user")]
CHATS = [_TURNS, _TURNS[1:2], _TURNS[1:3] * 4]
FAULTS, HARMLESS = {}, {}


def _registered_in(table):
    return lambda edit: table.setdefault(edit.__name__, edit)


fault, harmless = _registered_in(FAULTS), _registered_in(HARMLESS)


def _two_stop_ids(folder):
    return folder.set(CONFIG, eos_token_id=[1, 3]).set(GENERATION, eos_token_id=[1, 3])


def _keep_the_template_in_the_settings(folder):
    folder.set(chat_template=folder.template)
    (folder / "chat_template.jinja").unlink(missing_ok=True)


BASELINES = {
    "plain": _keep_the_template_in_the_settings,
    "two-stop-ids": _two_stop_ids,
    "only-config": lambda folder: (_two_stop_ids(folder) / GENERATION).unlink(),
    "only-sampling": lambda folder: (_two_stop_ids(folder) / GENERATION).write_text('{"do_sample": true}'),
}


@fault
def other_stop_ids(folder, draw, oracle):
    folder.set(
        draw.choice([CONFIG, GENERATION]), eos_token_id=draw.choice([0, 1, 3, [1, 3], [1, 5], [], None])
    )


@fault
def drop_the_key_of_the_stop_ids(folder, draw, oracle):
    with folder.editing(draw.choice([CONFIG, GENERATION])) as config:
        del config["eos_token_id"]


@fault
def only_sampling_settings(folder, draw, oracle):
    (folder / GENERATION).write_text('{"do_sample": true, "temperature": 0.6}')


@fault
def lose_both_configs(folder, draw, oracle):
    for name in (CONFIG, GENERATION):
        (folder / name).unlink(missing_ok=True)


@fault
def lose_a_file(folder, draw, oracle):
    (folder / draw.choice([CONFIG, GENERATION, SETTINGS, "chat_template.jinja", "tokenizer.json"])).unlink()


@fault
def another_role_token(folder, draw, oracle):
    file = draw.choice([SETTINGS, "special_tokens_map.json"])
    folder.set(
        file, **{draw.choice(["bos_token", "eos_token", "unk_token"]): draw.choice([PAD, TURN, "tide"])}
    )


@fault
def a_loader_setting(folder, draw, oracle):
    changes = [
        *({"tokenizer_class": name} for name in ("GPT2Tokenizer", "Qwen2Tokenizer", "LlamaTokenizer")),
        *({key: True} for key in ("split_special_tokens", "add_eos_token", "add_prefix_space")),
        {"add_bos_token": False},
        {"extra_special_tokens": ["<plan>"]},
    ]
    folder.set(**draw.choice(changes))


@fault
def another_model_type(folder, draw, oracle):
    folder.set(CONFIG, model_type=draw.choice(["qwen2", "gpt2", "mistral"]))


@fault
def add_a_token(folder, draw, oracle):
    folder.add_token(draw.choice(["<plan>", "weather", "sistan"]), special=draw.random() < 0.5)


@fault
def a_file_of_added_tokens(folder, draw, oracle):
    folder.set("added_tokens.json", **{"<plan>": 420})


@fault
def flip_a_flag(folder, draw, oracle):
    with folder.editing() as document:
        draw.choice(document["added_tokens"])[draw.choice(["lstrip", "rstrip", "single_word"])] = True


@fault
def drop_a_merge(folder, draw, oracle):
    with folder.editing() as document:
        del document["model"]["merges"][draw.randrange(60)]


@fault
def swap_two_ids(folder, draw, oracle):
    with folder.editing() as document:
        vocabulary = document["model"]["vocab"]
        one, other = draw.sample([entry for entry, id_ in vocabulary.items() if 260 <= id_ < 320], 2)
        vocabulary[one], vocabulary[other] = vocabulary[other], vocabulary[one]


@fault
def another_stage(folder, draw, oracle):
    with folder.editing() as document:
        split = document["pre_tokenizer"]
        changes = [
            *({"normalizer": {"type": kind}} for kind in ("NFKC", "NFD", "Lowercase")),
            *({"pre_tokenizer": split | {key: not split[key]}} for key in ("add_prefix_space", "use_regex")),
            {"post_processor": None},
        ]
        document.update(draw.choice(changes))


def _edited_template(folder, draw):
    old, new = draw.choice(
        [
            ("{{- bos_token }}", ""),
            ("{{ message.content }}", "{{ message.content | trim }}"),
            ("in messages %}", "in messages if message.role != 'system' %}"),
            ("in messages %}", "in messages[-6:] %}"),
            ("{{- eos_token }}", f"{{{{- '{TURN}' }}}}"),
            ("assistant\\n' }}", "assistant\\n\\n' }}"),
            ("{%- endfor %}", ""),
        ]
    )
    return folder.template.replace(old, new)


@fault
def edit_the_template(folder, draw, oracle):
    folder.set_template(_edited_template(folder, draw))


@fault
def a_second_template(folder, draw, oracle):
    template = _edited_template(folder, draw)
    if (folder / "chat_template.jinja").exists():
        folder.set(chat_template=template)
    else:
        (folder / "chat_template.jinja").write_text(template)


@harmless
def save_again(folder, draw, oracle):
    oracle.resave(folder, folder)


@harmless
def indent_and_sort(folder, draw, oracle):
    for path in folder.path.glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes()), indent=3, sort_keys=True))


@harmless
def move_the_template(folder, draw, oracle):
    folder.set_template(folder.template)


@harmless
def comment_the_template(folder, draw, oracle):
    folder.set_template("{# Reviewed. #}" + folder.template)


@harmless
def sample_otherwise(folder, draw, oracle):
    if (folder / GENERATION).exists():
        folder.set(GENERATION, do_sample=True, temperature=0.3)


@harmless
def stamp_the_config(folder, draw, oracle):
    folder.set(CONFIG, transformers_version="5.0.0", use_cache=False)
