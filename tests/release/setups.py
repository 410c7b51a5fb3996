"""Faulty set-ups whose finding IDs are stored. Add to them, but change none: the IDs digest their data."""

import json
import shutil
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tokenizers import Tokenizer

HERE = Path(__file__).parent
RELEASE, LAST_RELEASE = HERE / "0.1.0", HERE / "bf01128"
TINYLLAMA = "TinyLlama/TinyLlama-1.1B-Chat-v1.0"
PLUG_INS = (
    *("Exact", "Strips", "DoublesBos", "RefusesAccents", "TrimsOutput", "OwnTemplate"),
    *("Declines", "LacksLibrary", "Listens"),
)

TEXTS = {"texts": [{"file": "notes.txt"}]}
CHATS = {"chats": [{"file": "support.jsonl"}]}
TABLE = {"tables": [{"file": "visits.csv"}]}
GROUPS = {"tables": [{"file": "visits.csv", "group_by": "name", "order_by": "visit"}]}
SERIES = {"tables": [{"file": "visits.csv", "group_by": "name", "timestamp": "time"}]}
SNAPSHOT = "trained.jsonl"
_KINDS = ("texts", "chats", "trained", "requests", "rollouts")


def _check(model, backends, suites, **more):
    chosen = {} if suites is None else {"suites": suites.split()}
    return {"command": "check", "model": model, "backends": backends.split(), **chosen, **more}


def _diff(model):
    return {"command": "diff", "model": model, "base": "model"}


def _scan(model, backend, **data):
    return {"command": "scan", "model": model, "backends": [backend], **data}


# The keys are those of a suite file. Where no suites are named, a later release runs its new ones too.
SETUPS = {
    "backend in every suite": _check("rebuilt", "tokenizers", None),
    "backend in the chat suite": _check("rebuilt", "tokenizers", "chat"),
    "backend in texts": _check("rebuilt", "tokenizers", "invariants", **TEXTS),
    "backend in a table": _check("rebuilt", "tokenizers", "invariants", **TABLE),
    "backend in groups": _check("rebuilt", "tokenizers", "grouped", **GROUPS),
    "backend in a time series": _check("rebuilt", "tokenizers", "time-series", **SERIES),
    "two backends": _check("rebuilt", "tokenizers exact", "tabular edge"),
    "plug-in that strips": _check("model", "strips", "edge chat", **TEXTS),
    "plug-in that doubles BOS": _check("model", "doublesbos", "tabular added-tokens"),
    "plug-in that refuses": _check("model", "refusesaccents", "edge", **TEXTS),
    "plug-in that trims output": _check("model", "trimsoutput", "streaming", **CHATS),
    "plug-in in the chat suite": _check("model", "owntemplate", "chat"),
    "plug-in in every suite": _check("model", "owntemplate", None),
    "plug-in in chats": _check("model", "owntemplate", "invariants", **CHATS),
    "base and every suite": _check("added-token", "rust", None, base="model"),
    "base and a merge": _check("merge", "rust", "edge", base="model"),
    "base and a template": _check("template", "rust", "chat", base="model", **CHATS),
    "base and a normalizer": _check("normalizer", "rust", "tabular", base="model", **TEXTS),
    "base and stop IDs": _check("stop-ids", "rust", "invariants", base="model"),
    "snapshot and an added token": _check("added-word", "rust", "chat", against=SNAPSHOT),
    "snapshot and a merge": _check("merge", "rust", "chat", against=SNAPSHOT),
    "snapshot and a template": _check("template", "rust", "chat", against=SNAPSHOT),
    "snapshot and a normalizer": _check("normalizer", "rust", "chat", against=SNAPSHOT),
    "snapshot and stop IDs": _check("stop-ids", "rust", "chat", against=SNAPSHOT),
    "diff of an added token": _diff("added-token"),
    "diff of a merge": _diff("merge"),
    "diff of a template": _diff("template"),
    "diff of a normalizer": _diff("normalizer"),
    "diff of stop IDs": _diff("stop-ids"),
    "diff of the EOS": _diff("eos"),
    "adapter": _check("adapter", "rust", "invariants"),
    "promoted warnings of every suite": _check("model", "rust", None, promoted=True),
    "promoted invariants": _check("eos", "rust", "invariants", promoted=True),
    "promoted refused chats": _check(
        "model", "rust", "invariants", chats=[{"file": "refused.jsonl"}], promoted=True
    ),
    "promoted bad lines": _check(
        "model", "rust", "invariants", texts=[{"file": "damaged.jsonl"}], promoted=True
    ),
    "embedding too small": _check("small-embedding", "rust", "invariants"),
    "record too long": _check("model", "rust", "invariants", context=120, **TABLE),
    "template that drops content": _check("drops-system", "rust", "invariants", **CHATS),
    "scan of texts": _scan("rebuilt", "tokenizers", texts=[{"file": "damaged.jsonl"}], promoted=True),
    "scan of chats": _scan("model", "owntemplate", chats=[{"file": "refused.jsonl"}], promoted=True),
    "scan of groups": _scan("rebuilt", "tokenizers", **GROUPS),
    "vllm in built-in suites": _check(TINYLLAMA, "vllm", "chat streaming invariants", promoted=True),
    "vllm in chats": _check(TINYLLAMA, "vllm", "tabular", chats=[{"file": "parts.jsonl"}]),
}
SETUPS_OF_LAST_RELEASE = {
    "trained with one more space": _check("model", "rust", "invariants", trained=[{"file": "spaced.jsonl"}]),
    "trained with no stop token": _check(
        "model", "rust", "invariants", trained=[{"file": "unstopped.jsonl"}]
    ),
    "requests with two BOS": _check("model", "rust", "invariants", requests=[{"file": "two-bos.jsonl"}]),
    "requests with other text": _check("model", "rust", "invariants", requests=[{"file": "retold.jsonl"}]),
    "rollouts that drift": _check("model", "rust", "invariants", rollouts=[{"file": "drifting.jsonl"}]),
    "backend in many texts": _check("rebuilt", "tokenizers", "tabular", texts=[{"file": "many.jsonl"}]),
    "promoted turns": _check("template", "rust", "turns", promoted=True),
}
LISTENING = _check("model", "listens", "edge chat streaming")


def arguments_of(setup):
    """The set-up as a command line."""
    if setup["command"] == "diff":
        return ["diff", setup["base"], setup["model"]]
    arguments = [setup["command"], setup["model"]]
    arguments += [f"--backend={name}" for name in setup["backends"]]
    arguments += [f"--suite={name}" for name in setup.get("suites", ())]
    arguments += [f"--{key}={setup[key]}" for key in ("base", "against", "context") if key in setup]
    for key, flag in {"tables": "table", **{kind: kind for kind in _KINDS}}.items():
        for data in setup.get(key, ()):
            arguments += [
                f"--{flag if name == 'file' else name.replace('_', '-')}={value}"
                for name, value in data.items()
            ]
    if setup["command"] == "scan":
        arguments += ["--workers=1", "--no-cache"]
    return arguments


def lay_out(folder):
    """Writes every model, data file and plug-in that the set-ups name. Returns the plug-ins' folder."""
    shutil.copytree(RELEASE / "model", folder / "model")
    if (RELEASE / SNAPSHOT).exists():
        shutil.copy(RELEASE / SNAPSHOT, folder)
    _write_models(folder)
    _write_data(folder)
    _write_ids(folder)
    site = folder / "site"
    (info := site / "released_plug_ins-0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: released-plug-ins\nVersion: 0\n")
    entries = "".join(f"{name.lower()} = released_plug_ins:{name}\n" for name in PLUG_INS)
    (info / "entry_points.txt").write_text(f"[parity.backends]\n{entries}")
    shutil.copy(HERE / "plug_ins.py", site / "released_plug_ins.py")
    return site


def _write_models(folder):
    def copy(model):
        if not (folder / model).exists():
            shutil.copytree(folder / "model", folder / model)
        return folder / model

    @contextmanager
    def editing(model, name="tokenizer.json"):
        path = copy(model) / name
        document = json.loads(path.read_bytes())
        yield document
        path.write_text(json.dumps(document))

    def edit_template(model, old, new):
        path = copy(model) / "chat_template.jinja"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    # The file splits digits, and the class builds a pipeline of its own that does not.
    with editing("rebuilt") as document:
        steps = [{"type": "Digits", "individual_digits": True}, document["pre_tokenizer"]]
        document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    with editing("rebuilt", "tokenizer_config.json") as config:
        config.update(tokenizer_class="GPT2Tokenizer", unk_token="<|end|>")
    for model, token in (("added-token", "<plan>"), ("adapter", "<plan>"), ("added-word", "sistan")):
        with editing(model) as document:
            new = {"id": len(document["model"]["vocab"]), "content": token}
            document["added_tokens"].append(document["added_tokens"][-1] | new)
    (folder / "adapter" / "config.json").unlink()
    (folder / "adapter" / "adapter_config.json").write_text('{"base_model_name_or_path": "model"}')
    (folder / "adapter" / "adapter_model.bin").write_bytes(b"weights")
    with editing("merge") as document:
        del document["model"]["merges"][3]
    with editing("normalizer") as document:
        document["normalizer"] = {"type": "NFKC"}
    with editing("stop-ids", "generation_config.json") as config:
        config["eos_token_id"] = [1, 3]
    with editing("eos", "tokenizer_config.json") as config:
        config["eos_token"] = "<|pad|>"
    with editing("small-embedding", "config.json") as config:
        config["vocab_size"] = 400
    edit_template("template", "message.role + '\\n'", "message.role + ':\\n'")
    edit_template("drops-system", "in messages %}", "in messages if message.role != 'system' %}")


def _write_data(folder):
    def chat(*turns):
        return json.dumps({"messages": [{"role": role, "content": content} for role, content in turns]})

    question, answer = ("user", "When is the tide high?"), ("assistant", "At 12:30, by the café. ")
    chats = [chat(question), chat(question, answer), chat(("system", "Be brief."), question, answer)]
    asked = [chat(("user", f"Is the tide high at {hour}:00?")) for hour in range(24)]
    texts = [json.dumps({"text": f"The tide of day {day} is high at 12:30."}) for day in range(200)]
    parts = [{"type": "text", "text": "High tide"}, {"type": "text", "text": "or low?"}]
    files = {
        "notes.txt": ["The tide is high at 12:30.", "  Un café, 120.50 ", "The ﬁrst tide of 2026", "Hello"],
        "support.jsonl": chats,
        "refused.jsonl": [*chats, chat(("narrator", "Dawn.")), *asked, chat(question, ("critic", "No."))],
        "parts.jsonl": [*chats, chat(("user", parts))],
        "damaged.jsonl": [*texts[:90], '{"text": "cut sho', *texts[90:], '{"text": tide}', texts[0]],
        "many.jsonl": texts[:20],
        "visits.csv": [
            "name,visit,time,amount,note",
            "Ada,2,2026-03-01 11:00:00,120.5,high tide",
            "Ada,1,2026-03-01 10:00:00,18.45,café",
            "Bo,1,2026-03-01 10:00:00,12.3,low tide",
            "Bo,2,2026-03-01 11:00:00,0.5," + "ebb and flow " * 12 + "again",
        ],
    }
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _write_ids(folder):
    tokenizer = Tokenizer.from_file(str(folder / "model" / "tokenizer.json"))
    bos, answer = tokenizer.id_to_token(0), "The tide is high."

    def ids(text):
        return tokenizer.encode(text, add_special_tokens=False).ids

    def prompt(question, space=""):
        return ids(f"{bos}<|turn|>user\n{space}{question}<|end|><|turn|>assistant\n")

    def trained(question, space="", stop=True):
        start, output = prompt(question, space), ids(f"{answer}<|end|>")
        messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        labels = [-100] * len(start) + output[:-1] + [output[-1] if stop else -100]
        return {"input_ids": start + output, "labels": labels, "messages": messages}

    def request(question, before=(), text=answer):
        choice = {"token_ids": ids(f"{answer}<|end|>"), "message": {"role": "assistant", "content": text}}
        response = {"prompt_token_ids": [*before, *prompt(question)], "choices": [choice]}
        return {"request": {"messages": [{"role": "user", "content": question}]}, "response": response}

    def rollout(question):
        spelled = [token for letter in answer for token in ids(letter)] + ids("<|end|>")
        later = prompt(question) + ids(f"{answer}<|end|><|turn|>user\nWhy?<|end|><|turn|>assistant\n")
        turns = ((prompt(question), spelled), (later, ids("The moon.<|end|>")))
        return {"turns": [{"prompt_token_ids": start, "token_ids": output} for start, output in turns]}

    files = {
        "sound.jsonl": trained,
        "spaced.jsonl": partial(trained, space=" "),
        "unstopped.jsonl": partial(trained, stop=False),
        "served.jsonl": request,
        "two-bos.jsonl": partial(request, before=[0]),
        "retold.jsonl": partial(request, text="The sea is calm."),
        "drifting.jsonl": rollout,
    }
    for name, row_of in files.items():
        rows = map(row_of, ("Hello", "When is the tide high?", "And the day after?"))
        (folder / name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
