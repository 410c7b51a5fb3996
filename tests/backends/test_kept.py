"""The cache of answers: what it spares, and that its key holds all that could change an answer."""

import dataclasses
import json
import os
import pwd
import random
import resource
import shutil
import site
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

import parity
from parity import store
from parity.backends import LoadOptions, Pool, kept
from parity.backends.backend import Backend
from parity.backends.kept import AnswerCache, asking_probes
from parity.backends.pool import describe_for_worker
from parity.backends.serve_args import read_serve_flags
from parity.backends.spec import parse_backend
from parity.backends.worker import stamps
from parity.cases import Answer, Encode, Pooled
from parity.errors import InputError
from parity.models import Model, resolve_model
from parity.models.locate import _cached_files
from parity.models.pipeline import as_written
from parity.models.profiles import PROFILES
from parity.models.watch import Watch
from parity.run import Runner, RunOptions, Target
from parity.run.baseline.kept_rows import kept_for
from parity.run.baseline.snapshot_file import Origin, Snapshot, read_snapshot, write_snapshot
from parity.run.session import Session
from tests.agents import agent_model, record, row
from tests.folders import Folder
from tests.pooling.models import INPUT_CONFIG, SENTENCE_CONFIG, VOCABULARY, reranker, set_modules
from tests.releases import adapter, training_run
from tests.servers import render_server
from tests.trained.rows import write_rows
from tests.weights import INPUT, matrix, save_weights

# An install links the files that these workers import, which counts as a change. So the two never overlap.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("versions")]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PARITY_NO_CACHE")
    monkeypatch.setenv("PARITY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def check(model, suites=("edge", "reload", "invariants"), **options):
    report = parity.check(model, ["rust"], suites=suites, report="report.json", **options)
    document = json.loads(Path("report.json").read_text())
    del document["timings"]
    return report, document.pop("reused"), document


def test_a_repeat_starts_no_worker_and_gives_the_same_report(copy_of, cache, monkeypatch):
    model = copy_of("tiny")
    report, reused, first = check(model)
    assert report.verdict == "pass" and not reused

    with monkeypatch.context() as patch:
        patch.setattr(Backend, "_send", lambda *_: pytest.fail("a worker was asked"))
        _, reused, again = check(model)
        assert again == first and reused.keys() == {"hf", "rust"}
        assert check(copy_of("tiny"))[0].verdict == "pass"

    entries = sorted(cache.glob("answers/*/*"))
    for path, damage in zip(entries, random.Random(0).choices([b"", b"x" * 99], k=len(entries)), strict=True):
        path.write_bytes(path.read_bytes()[:-1] + damage)
    assert check(model)[1:] == ({}, first)
    assert check(model, no_cache=True)[1:] == ({}, first)


def test_a_repeat_makes_no_slow_probe_and_parses_no_tokenizer_again(tiny_model, monkeypatch):
    monkeypatch.setattr(stamps, "_is_newer_than_us", lambda _: False)  # Another test may have linked files.
    suites = ["grouped", "time-series", "vocabulary", "unicode", "invariants"]
    first = check(tiny_model, suites)[2]
    monkeypatch.setattr(kept, "stamps_in_use", lambda _: pytest.fail("something was made again"))
    assert check(tiny_model, suites)[2] == first


def test_a_fault_is_found_again_from_cached_answers(copy_of):
    base, model = copy_of("tiny"), copy_of("tiny").add_token("ell")
    (first, _, document), (_, reused, again) = (check(model, base=base) for _ in "ab")
    assert first.verdict == "fail" and reused and again == document


def test_none_of_the_users_text_is_kept(copy_of, cache):
    model, secret = copy_of("tiny"), "zebra quartz"
    chats = [{"messages": [{"role": "user", "content": f"{secret} <|im_end|>"}]}]
    check(model, chats=chats, texts=[{"text": secret}])
    check(model, template_kwargs={"instructions": secret})
    kept = b"".join(path.read_bytes() for path in cache.glob("answers/*/*"))
    ids = parity.Tokenizer.from_file(model / "tokenizer.json").encode(secret)
    assert b"Hello" in kept and secret.encode() not in kept
    assert b"".join(map(msgspec.msgpack.encode, ids)) not in kept


def test_the_columns_of_a_training_run_are_not_kept(tiny_model, tmp_path, cache):
    run = training_run(tmp_path / "run", tiny_model, tiny_model)
    schema = json.loads((path := run / "train" / "adapter" / "dataset_schema.json").read_text())
    schema["properties"]["diagnosis"] = {"type": "string", "enum": ["zebra quartz"]}
    path.write_text(json.dumps(schema))
    report = parity.check(run, ["rust"], suites=["edge"])
    assert any(cell.suite == "run" and cell.counts.compared for cell in report.models[0].cells)
    kept = b"".join(path.read_bytes() for path in cache.glob("answers/*/*"))
    assert b"Hello" in kept and b"zebra quartz" not in kept and b"diagnosis" not in kept


@pytest.mark.parametrize("is_run", [False, True])
def test_the_words_of_a_profile_are_not_kept(tiny_model, tmp_path, cache, is_run):
    model, options, words = tiny_model, {}, {"instruction": "zebra quartz"}
    if is_run:
        model = training_run(tmp_path / "run", tiny_model, tiny_model)
        metadata = model / "train" / "adapter" / "metadata_v2.json"
        metadata.write_text(json.dumps(json.loads(metadata.read_text()) | words))
    else:
        tokens = {"bos_token": "<|start|>", "bos_id": 0, "eos_token": "<|end|>", "eos_id": 1}
        own = msgspec.to_builtins(PROFILES["tinyllama"]) | tokens | words
        Path("own.json").write_text(json.dumps(own))
        options = {"profile": "own.json"}
    report = parity.check(model, ["rust"], suites=["tabular", "edge", "invariants"], **options)
    assert any(cell.suite == "tabular" and cell.counts.compared for cell in report.models[0].cells)
    kept = b"".join(path.read_bytes() for path in cache.glob("answers/*/*"))
    assert b"Hello" in kept and b"zebra quartz" not in kept


@pytest.mark.parametrize("keeps_text", [False, True])
def test_the_rows_that_a_callback_kept_are_not_cached_as_a_baseline(tiny_model, tmp_path, cache, keeps_text):
    chat = [{"role": role, "content": "zebra quartz"} for role in ("user", "assistant")]
    rows = write_rows(tmp_path / "rows.jsonl", [row(tiny_model, chat)])
    snapshot = tmp_path / "snapshot.jsonl"
    parity.record(tiny_model, snapshot, trained=rows, suites=["edge"], keep_text=keeps_text)
    recorded = read_snapshot(snapshot)
    write_snapshot(Snapshot(replace(recorded.header, origin=Origin("callback")), recorded.lines), snapshot)
    assert read_snapshot(snapshot).may_bring_text == keeps_text
    assert check(tiny_model, ["edge"], against=snapshot)[0].verdict == "pass"
    kept = b"".join(path.read_bytes() for path in cache.glob("answers/*/*"))
    ids = parity.Tokenizer.from_file(tiny_model / "tokenizer.json").encode("zebra quartz")[1:]
    assert kept and b"zebra quartz" not in kept
    assert b"".join(map(msgspec.msgpack.encode, ids)) not in kept


@pytest.mark.usefixtures("needs_vllm")
def test_an_argument_that_a_callback_withheld_is_not_kept(tiny_model, tmp_path, cache, cli):
    model, trained = agent_model(tiny_model, tmp_path / "agent"), {"persona": "zebra quartz"}
    snapshot = record(cli, model, [row(model, **trained)]) / "parity_snapshot.jsonl"
    snapshot.write_text(snapshot.read_text().replace('"kind":"checkpoint"', '"kind":"callback"'))
    flags = "--default-chat-template-kwargs '{\"enable_thinking\": false}'"
    report = parity.check(model.path, ["vllm"], suites=["edge"], template_kwargs=trained, serve_args=flags)
    assert any("extra-arguments" in each.name for each in report.findings)
    assert not any(b"zebra quartz" in path.read_bytes() for path in cache.glob("answers/*/*"))


@pytest.mark.usefixtures("needs_vllm")
def test_what_a_server_adds_to_a_probe_is_not_kept(tiny_model, tmp_path, cache):
    model, flag = agent_model(tiny_model, tmp_path / "agent").path, "--default-chat-template-kwargs"
    (folder := tmp_path / "server").mkdir()
    with render_server(model, folder, flag, '{"persona": "zebra quartz"}') as (url, _):
        for reference, backend in (("hf", url), (url, "hf")):
            assert parity.check(model, [backend], reference=reference, suites=["chat"]).verdict == "fail"
            assert not any(b"zebra quartz" in path.read_bytes() for path in cache.glob("answers/*/*"))


def is_reused(world, cache, meanwhile=lambda: None):
    """Asks the lightest backend one probe, in a run of its own."""
    with Pool() as pool, asking_probes(True):
        pool.cache = AnswerCache(store.Store(cache))
        side = pool.load(world.backend, resolve_model(world.model.path), world.options)
        expected = parity.Tokenizer.from_file(world.model / "tokenizer.json").encode(world.text)
        assert side.ask(Encode(world.text)).ids == expected
        meanwhile()
        pool.cache.save()
        return bool(pool.cache.reused())


@pytest.fixture
def world(tiny_model, tmp_path, monkeypatch):
    (library := tmp_path / "library").mkdir()
    (library / "sitecustomize.py").write_text("")
    (library / "editable.pth").write_text("/one/checkout")
    monkeypatch.setenv("PYTHONPATH", str(library))
    (template := tmp_path / "served.jinja").write_text("{{ messages }}")
    options = LoadOptions(serve_args=("--chat-template", str(template)))
    model = Folder(tiny_model, tmp_path / "model")
    return SimpleNamespace(
        model=model, options=options, backend="tokenizers", text="Hello", library=library, template=template
    )


def test_each_ingredient_makes_a_miss(world, cache, monkeypatch):
    def with_options(**changes):
        return lambda: setattr(world, "options", replace(world.options, **changes))

    def with_variable(name):
        return lambda: monkeypatch.setenv(name, "1")

    changes = {
        "the probe": lambda: setattr(world, "text", "Hello!"),
        "tokenizer.json": lambda: world.model.add_token("ell"),
        "tokenizer_config.json": lambda: world.model.set(padding_side="left"),
        "config.json": lambda: world.model.set("config.json", rope_theta=7),
        "the template": lambda: world.model.set_template("{{ messages[0].content }}"),
        "a new file": lambda: (world.model / "special_tokens_map.json").write_text("{}"),
        "the names of the weights": lambda: (world.model / "consolidated.safetensors").write_bytes(b""),
        "a config that only vLLM reads": lambda: world.model.set("hf_quant_config.json", quantization={}),
        "a backup of the vocabulary": lambda: (world.model / "tokenizer.json.bak").write_text("{}"),
        "protobuf's variable": lambda: monkeypatch.setenv("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python"),
        "a library's file": lambda: (world.library / "sitecustomize.py").write_text("# edited"),
        "a new package": lambda: (world.library / "plugin-1.dist-info").mkdir(),
        "another checkout": lambda: (world.library / "editable.pth").write_text("/another/checkout"),
        "our own code": lambda: monkeypatch.setattr(store, "code_version", lambda: "another build"),
        "a flag": lambda: with_options(serve_args=(*world.options.serve_args, "--max-model-len=9"))(),
        "a flag's file": lambda: world.template.write_text("{{ tools }}"),
        "the tokenizer mode": with_options(tokenizer_mode="slow"),
        **{name: with_variable(name) for name in ("VLLM_USE_FASTOKENS", "HF_HUB_OFFLINE", "LC_COLLATE")},
    }
    assert not is_reused(world, cache)
    for name in random.Random(0).sample(sorted(changes), len(changes)):
        assert is_reused(world, cache), f"before {name}"
        changes[name]()
        assert not is_reused(world, cache), name


def test_a_hidden_template_that_stops_transformers_is_seen(copy_of):
    model = copy_of("tiny")
    assert check(model, ["chat"])[0].verdict == "pass"
    (templates := model / "additional_chat_templates").mkdir()
    (templates / "._tool_use.jinja").write_bytes(b"\0\5\x16\7Mac OS X\xb0")
    with pytest.raises(InputError, match="cannot load"):
        check(model, ["chat"])


def test_mistrals_weights_count_in_a_hidden_folder(copy_of, cache):
    (folder := copy_of("tiny")).set("tekken.json")
    before = key_of(resolve_model(folder.path), cache)
    (folder / ".old").mkdir()
    (folder / ".old" / "notes.txt").touch()
    assert key_of(resolve_model(folder.path), cache) == before
    (folder / ".old" / "consolidated.safetensors").touch()
    assert key_of(resolve_model(folder.path), cache) != before


def test_the_settings_of_a_virtual_environment_count(world, cache, tmp_path):
    venv.create(folder := tmp_path / "venv", symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "ours.pth").write_text("\n".join(site.getsitepackages()))
    world.backend = f"tokenizers@{folder}/bin/python"
    assert not is_reused(world, cache) and is_reused(world, cache)
    venv.create(folder, symlinks=True, system_site_packages=True)
    assert not is_reused(world, cache)


def test_mending_a_sitecustomize_that_failed_makes_a_miss(world, cache):
    (world.library / "sitecustomize.py").write_text("import house_patch")
    (patch := world.library / "house_patch.py").write_text("imprt tokenizers")
    assert not is_reused(world, cache)
    patch.write_text("import tokenizers")
    assert not is_reused(world, cache) and is_reused(world, cache)


def test_what_python_code_reads_counts_under_any_name(world, cache, tmp_path, monkeypatch):
    start = f"os.getenv('HOUSE_STYLE'), open('{tmp_path}/house.ini'), os.environ.copy()"
    (world.library / "sitecustomize.py").write_text(f"import os, house; {start}")
    (world.library / "house.py").write_text(
        "import sys\n"
        "def late(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'tokenizers':\n"
        "        open(__file__[:-2] + 'txt')\n"
        "        try: import mended\n"
        "        except NameError: pass\n"
        "sys.addaudithook(late)"
    )
    files = [tmp_path / "house.ini", world.library / "house.txt", world.library / "mended.py"]
    for path in files:
        path.write_text("a_mistake")
    assert not is_reused(world, cache)
    monkeypatch.setenv("GITHUB_RUN_ID", "2")
    assert is_reused(world, cache)
    monkeypatch.setenv("HOUSE_STYLE", "zebra quartz")
    assert not is_reused(world, cache) and is_reused(world, cache)
    assert not any(b"zebra quartz" in path.read_bytes() for path in cache.glob("answers/*/*"))
    for path in files:
        path.write_text("")
        assert not is_reused(world, cache) and is_reused(world, cache), path.name


def test_installing_a_package_again_that_failed_to_import_makes_a_miss(world, cache):
    (world.library / "sitecustomize.py").write_text("try: import optional\nexcept ImportError: pass")
    (world.library / "optional-1.dist-info").mkdir()
    for source in ("import a_lost_file", ""):
        (world.library / "optional.py").write_text(source)
        (world.library / "optional-1.dist-info" / "RECORD").write_text(f"optional.py,,{len(source)}")
        assert not is_reused(world, cache) and is_reused(world, cache)


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_package_that_comes_or_goes_while_a_worker_starts_makes_a_miss(world, cache, is_removed):
    here, away = world.library / "optional.py", world.library / "optional.txt"
    before, after = (here, away) if is_removed else (away, here)
    before.touch()
    # The rename stands for pip in another terminal, just after the worker has looked for the package.
    (world.library / "sitecustomize.py").write_text(
        "import os, sys\n"
        "def late(event, arguments):\n"
        f"    if event == 'import' and arguments[0] == 'tokenizers' and os.path.exists('{before}'):\n"
        "        try: import optional\n"
        "        except ImportError: pass\n"
        f"        os.rename('{before}', '{after}')\n"
        "sys.addaudithook(late)"
    )
    assert not is_reused(world, cache) and after.exists()
    assert not is_reused(world, cache) and is_reused(world, cache)


def test_a_file_that_the_config_names_outside_the_folder_counts(world, cache, tmp_path):
    outside = Folder(world.model.path, tmp_path / "outside")
    world.model.set(tokenizer_file=str(outside / "tokenizer.json"), vocab_file=None, merges_file="x" * 5000)
    assert not is_reused(world, cache) and is_reused(world, cache)
    outside.add_token("ell")
    assert not is_reused(world, cache)


def test_the_weights_count_by_their_header(world, cache):
    path = save_weights(world.model, {INPUT: 448})
    assert not is_reused(world, cache)
    save_weights(world.model, {INPUT: matrix(448) + 1})
    assert is_reused(world, cache)
    path.write_text("version https://git-lfs.github.com/spec/v1")
    assert not is_reused(world, cache, meanwhile=lambda: save_weights(world.model, {INPUT: 449}))
    path.write_text("version https://git-lfs.github.com/spec/v1")
    assert not is_reused(world, cache)


@pytest.mark.parametrize("flag", ["--hf-config-path", "--tokenizer"])
def test_any_config_in_a_folder_that_a_flag_names_counts(tiny_model, copy_of, cache, flag):
    model, other = resolve_model(tiny_model), copy_of("tiny")
    before = key_of(model, cache, flag, str(other.path))
    other.set("hf_quant_config.json", quantization={"quant_algo": "W4A8_AWQ"})
    assert before and key_of(model, cache, flag, str(other.path)) != before


def test_nothing_is_kept_of_a_python_behind_a_shim(world, cache, tmp_path):
    (shim := tmp_path / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    shim.chmod(0o755)
    for python, is_kept in ((sys.executable, True), (shim, False)):
        world.backend = f"tokenizers@{python}"
        assert not is_reused(world, cache) and is_reused(world, cache) == is_kept


def test_each_ingredient_of_a_cached_value_makes_a_miss(cache, tmp_path, monkeypatch):
    (library := tmp_path / "one" / "slow_library").mkdir(parents=True)
    for name in ("__init__.py", "part.py"):
        (library / name).write_text("")
    other = shutil.copytree(library.parent, tmp_path / "other")
    monkeypatch.syspath_prepend(library.parent)
    monkeypatch.setattr(stamps, "_is_newer_than_us", lambda _: False)
    inputs = ["a probe"]

    def is_made():
        made = []

        def make():
            made.append(__import__("slow_library.part"))
            return [7]

        run = AnswerCache(store.Store(cache))
        assert run.cached(inputs, list[int], make, ["slow_library"]) == [7]
        run.save()
        for name in ("slow_library", "slow_library.part"):
            sys.modules.pop(name, None)
        return bool(made)

    def edit(name):
        return lambda: [
            (each / "slow_library" / name).write_text("# new") for each in (library.parent, other)
        ]

    changes = {
        "the inputs": lambda: inputs.append("another"),
        "the library's first file": edit("__init__.py"),
        "another of its files": edit("part.py"),
        "its version": lambda: monkeypatch.setattr(kept, "package_version", lambda _: "2"),
        "another install": lambda: monkeypatch.syspath_prepend(other),
        "Python": lambda: monkeypatch.setattr(sys, "version", sys.version + " "),
        "our own code": lambda: monkeypatch.setattr(store, "code_version", lambda: "another build"),
        "damage": lambda: [path.write_bytes(path.read_bytes()[:-1]) for path in cache.glob("answers/*/*")],
    }
    assert is_made()
    for name in random.Random(0).sample(sorted(changes), len(changes)):
        assert not is_made(), f"before {name}"
        changes[name]()
        assert is_made(), name


def test_what_is_read_from_tokenizer_json_follows_its_contents(copy_of, cache):
    def read(folder):
        run = AnswerCache(store.Store(cache))
        model = Watch(run.cached).find(str(folder.path))
        model.check_readable()
        found = dict(as_written(model).parts), as_written(model).digests, model.listed_added_tokens()
        run.save()
        return found

    folder = copy_of("tiny")
    first = read(folder)
    assert read(folder) == first == read(copy_of("tiny"))
    parts, _, listed = read(folder.add_token("ell"))
    assert "ell" in parts["added_tokens"] and listed[-1]["content"] == "ell"
    (folder / "tokenizer.json").write_bytes((folder / "tokenizer.json").read_bytes()[:-9])
    with pytest.raises(InputError, match="cut short"):
        read(folder)


def test_nothing_is_kept_of_a_model_that_is_edited_during_the_run(copy_of, cache, monkeypatch):
    model, check_readable = copy_of("tiny"), Model.check_readable
    monkeypatch.setattr(Model, "check_readable", lambda each: (model.add_token("ell"), check_readable(each)))
    assert parity.check(model, [], suites=["invariants"]).verdict == "incomplete"
    assert not list(cache.glob("answers/*/*"))


def test_nothing_is_kept_of_an_edited_model_that_only_a_test_or_a_replay_names(copy_of):
    model = copy_of("tiny")
    (path := model / "chat_template.jinja").write_text(before := model.template)
    with Runner(RunOptions(cache=True)) as runner:
        session = Session(Target(model=str(model.path)), runner.pool)
        session.files.model.digests()
        path.write_text("")
        session.sides.inspected()
        runner.report()
    path.write_text(before)
    assert check(model, ["chat"])[2] == check(model, ["chat"], no_cache=True)[2]


def test_a_second_load_of_the_same_files_keeps_the_answers_of_the_first(world, cache):
    with Pool() as pool, asking_probes(True):
        pool.cache = AnswerCache(store.Store(cache))
        for text in (world.text, "another probe"):
            pool.load(world.backend, resolve_model(world.model.path), world.options).ask(Encode(text))
        pool.cache.save()
    assert is_reused(world, cache)


def test_a_relative_import_folder_counts_by_where_it_lies(world, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "library")
    assert not is_reused(world, cache) and is_reused(world, cache)
    monkeypatch.chdir(shutil.copytree(world.library, tmp_path / "other" / "library").parent)
    assert not is_reused(world, cache)


def test_nothing_is_kept_if_a_flags_file_is_edited_during_the_run(world, cache):
    before = world.template.read_text()
    is_reused(world, cache, meanwhile=lambda: world.template.write_text("{{ tools }}"))
    world.template.write_text(before)
    assert not is_reused(world, cache)


def test_a_first_user_install_and_an_upgrade_during_the_run_are_seen(tmp_path, monkeypatch):
    user_site, module = tmp_path / "user-site", tmp_path / "upgraded.py"
    module.touch()
    os.utime(module, (0, 0))  # uv links a file with the time that it has in uv's cache.
    monkeypatch.setattr(site, "ENABLE_USER_SITE", True)
    monkeypatch.setattr(site, "USER_SITE", str(user_site))
    monkeypatch.setattr(stamps, "_reported", set())
    monkeypatch.setattr(stamps.tempfile, "gettempdir", lambda: "/the/workers/own")
    monkeypatch.syspath_prepend(module)
    found = stamps.newly_imported()
    user_site.mkdir()
    assert found[str(module)] == stamps.CHANGED and found[str(user_site)] != stamps.stamp(str(user_site))


@pytest.mark.parametrize(
    "options",
    [
        LoadOptions(trust_remote_code=True),
        LoadOptions(serve_args=("--tokenizer", "someone/model")),
        LoadOptions(serve_args=("--tokenizer-revision", "main")),
        LoadOptions(serve_args=("--default-chat-template-kwargs", '{"persona": "a secret"}')),
        LoadOptions(template_kwargs='{"patient": 4711}'),
    ],
)
def test_what_the_key_cannot_hold_is_not_kept(world, cache, options):
    world.options = options
    assert not is_reused(world, cache) and not is_reused(world, cache)


def test_a_full_disk_a_small_limit_and_two_runs_at_once_change_no_answer(world, cache, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        assert not is_reused(world, cache) and not list(cache.glob("answers/*/*"))
    with monkeypatch.context() as patch:
        patch.setenv("PARITY_CACHE_GB", "0.000001")
        assert not is_reused(world, cache) and not list(cache.glob("answers/*/*"))
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda _: is_reused(world, cache), "ab"))
    assert is_reused(world, cache)


@pytest.fixture
def check_on_a_full_disk(monkeypatch):
    # Python would leave bytecode that is cut short.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(model, backend, suite):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (60, before[1]))
        try:
            return parity.check(model, [backend], suites=[suite])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return run


def test_a_full_disk_leaves_a_cached_reload_not_run(tiny_model, check_on_a_full_disk):
    assert check(tiny_model, ["reload"])[0].verdict == "pass"
    report = check_on_a_full_disk(tiny_model, "rust", "reload")
    assert report.verdict == "incomplete" and "File too large" in report.not_run[0].reason


@pytest.mark.usefixtures("needs_vllm")
def test_a_full_disk_is_not_taken_for_a_folder_that_vllm_refuses(copy_of, check_on_a_full_disk):
    ((model := copy_of("tiny")) / "config.json").unlink()  # So the worker writes one.
    report = check_on_a_full_disk(model, "vllm", "chat")
    assert report.verdict == "incomplete" and "File too large" in report.not_run[0].reason


def test_a_user_with_no_home_is_checked_with_no_cache(tiny_model, monkeypatch):
    for name in ("PARITY_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert check(tiny_model, ["chat"])[0].verdict == "pass"


def test_a_cache_folder_that_cannot_be_looked_into_ends_nothing(tiny_model, tmp_path, monkeypatch, command):
    # Root may enter another user's home. A name that is too long fails in the same calls for everyone.
    monkeypatch.setenv("PARITY_CACHE_DIR", closed := str(tmp_path / ("x" * 300)))
    assert check(tiny_model, ["chat"])[0].verdict == "pass"
    assert "tokenizer.json" in _cached_files("tiny", tiny_model)
    assert kept_for(SimpleNamespace(header=SimpleNamespace(kept_rows="0" * 32))) is None
    for name in ("show", "prune"):
        assert command("cache", name, PARITY_CACHE_DIR=closed).returncode == 0


def test_a_number_too_large_for_an_entry_changes_no_report(copy_of):
    base = copy_of("tiny")
    model = copy_of("tiny").set_template(f"{{% if messages|length < {10**20} %}}{base.template}{{% endif %}}")
    assert check(model, ["chat"], base=base)[2] == check(model, ["chat"], base=base, no_cache=True)[2]


def test_a_variable_or_a_name_that_is_not_utf8_counts_like_any_other(world, cache, monkeypatch):
    word = os.fsdecode(b"Ren\xe9")
    monkeypatch.setenv("USERNAME", word)
    (world.model / f"tokenizer.json.{word}").touch()
    assert not is_reused(world, cache) and is_reused(world, cache)


@pytest.mark.usefixtures("needs_vllm")
@pytest.mark.parametrize("backend", ["vllm", "sentence-transformers"])
def test_nothing_is_kept_of_a_reranker_that_prints_the_date(tmp_path, backend):
    folder = set_modules(reranker(tmp_path / "model"), ("Transformer", ""))
    logits = {"method": "forward", "method_output_name": "logits"}
    inputs = {"text": logits, "message": logits | {"format": "flat"}}
    folder.set(SENTENCE_CONFIG, model_type="CrossEncoder").set(INPUT_CONFIG, module_output_name="scores")
    folder.set(INPUT_CONFIG, transformer_task="sequence-classification", modality_config=inputs)
    options = LoadOptions(serve_args=("--chat-template", str(folder / "chat_template.jinja")))
    with Pool() as pool, asking_probes(True):
        for start, is_kept in (("tide", True), ("{{ strftime_now('%d %b') }}", False)):
            folder.set_template(start + "{% for each in messages %} {{ each.content }}{% endfor %}")
            pool.cache = AnswerCache(entries := store.Store(tmp_path / str(is_kept)))
            side = pool.load(backend, resolve_model(folder.path), options)
            # A worker that had read the first template would print it again.
            assert (VOCABULARY.index("tide") in side.ask(Pooled("ship", "port", "/rerank")).ids) == is_kept
            pool.cache.save()
            assert any(entries.entries()) == is_kept


def key_of(model, cache, *serve_args):
    """Returns the key of a model's answers, or None if they are not cached. It starts no worker."""
    backend = Backend(parse_backend("vllm"), trust_remote_code=False, keep_switches=True)
    request = describe_for_worker(model, LoadOptions(serve_args=serve_args))
    answers = AnswerCache(store.Store(cache)).of(backend, model, request, read_serve_flags(serve_args), {})
    return answers and answers._key


@pytest.mark.parametrize(
    ("file", "values", "matters"),
    [
        ("config.json", {}, False),
        ("config.json", {"model_type": None}, True),
        ("tokenizer_config.json", {"tokenizer_class": "GPTSw3Tokenizer"}, True),
        ("config.json", {"architectures": ["MiniCPMV"], "vision_config": {"image_size": 8}}, True),
    ],
)
def test_a_folders_name_counts_where_a_library_reads_it(copy_of, cache, file, values, matters):
    models = (resolve_model(copy_of("tiny").set(file, **values).path) for _ in "ab")
    one, other = (key_of(each, cache, "--language-model-only") for each in models)
    assert (one != other) == matters


@pytest.mark.usefixtures("needs_vllm")
def test_a_second_checkpoint_is_not_given_a_note_about_the_first(copy_of, cache, monkeypatch):
    kept_stamps = {}  # Another test may link files meanwhile.
    monkeypatch.setattr(kept, "stamp", kept_stamps.get)
    config = {"model_type": "house", "architectures": ["House"], "auto_map": {"AutoConfig": "house.Config"}}
    one, other = (resolve_model(copy_of("tiny").set("config.json", **config).path) for _ in "ab")
    with Pool() as pool:
        for model in (one, other, one):
            pool.forget_models()
            pool.cache = AnswerCache(store.Store(cache))
            side = pool.load("vllm", model, LoadOptions())
            assert str(model.folder) in " ".join(side.info.notes)
            pool.cache.save()
            kept_stamps |= side._backend.imported
            if model is other:
                monkeypatch.setattr(Backend, "_send", lambda *_: pytest.fail("a worker was asked"))


@pytest.mark.usefixtures("needs_vllm")
def test_the_name_of_an_adapters_base_counts(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(kept._Reader, "entry", entry_whatever_the_libraries)
    base = Folder(tiny_model, tmp_path / "support")
    adapter(tmp_path / "lora", base.path)
    options = {"suites": ["invariants"], "serve_args": "--enable-lora --lora-modules support=lora"}

    def clashes(name):
        report = parity.check("lora", ["vllm"], base=name, **options)
        return any("have the same name" in each.summary for each in report.findings)

    assert not clashes("./support") and clashes("support")


def test_a_repeat_within_the_models_folder_starts_no_worker(copy_of, monkeypatch):
    monkeypatch.setattr(kept._Reader, "entry", entry_whatever_the_libraries)
    model = copy_of("tiny")
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('No system prompt.') }}{% endif %}"
    monkeypatch.chdir(model.set_template(refusal + model.template).path)
    first = parity.check(".", ["rust"], suites=["chat"])
    monkeypatch.setattr(Backend, "_send", lambda *_: pytest.fail("a worker was asked"))
    assert parity.check(".", ["rust"], suites=["chat"]).verdict == first.verdict


def entry_whatever_the_libraries(reader, key, environment=None):
    """Another test may link their files meanwhile."""
    return reader.store.get("answers", key, kept._Entry) or kept._Entry()


def test_answers_from_while_the_hub_was_down_are_kept_apart(tiny_model, cache):
    model = dataclasses.replace(resolve_model(tiny_model), hub_id="someone/model")
    assert key_of(model, cache) != key_of(dataclasses.replace(model, may_be_stale=True), cache)


def test_what_is_downloaded_later_of_a_hub_model_counts(copy_of, cache):
    folder = copy_of("tiny")
    model = dataclasses.replace(resolve_model(folder.path), hub_id="someone/model")
    keys = {key_of(model, cache)}
    save_weights(folder, {INPUT: 448})
    keys.add(key_of(model, cache))
    folder.set("hf_quant_config.json", quantization={})
    assert len({*keys, key_of(model, cache)}) == 3


def test_a_whole_flag_is_not_taken_for_the_start_of_a_longer_one(tiny_model, cache):
    model = resolve_model(tiny_model)
    assert key_of(model, cache, "--reasoning-parser", "qwen3")
    assert key_of(model, cache, "--tokenizer", str(tiny_model))
    assert read_serve_flags(["--tokenizer", "someone/model"]).value("--tokenizer-revision") is None


def test_nothing_is_kept_beside_a_plug_in_of_vllm(world, cache):
    # The lightest backend stands for vLLM's, whose import takes long.
    (world.library / "sitecustomize.py").write_text("import sys; sys.modules['vllm'] = sys")
    assert not is_reused(world, cache) and is_reused(world, cache)
    (info := world.library / "house-1.dist-info").mkdir()
    (info / "entry_points.txt").write_text("[vllm.general_plugins]\nhouse = house:register\n")
    assert not is_reused(world, cache) and not is_reused(world, cache)
    for flag in ("--tool-parser-plugin", "--reasoning-parser-plugin"):
        assert key_of(resolve_model(world.model.path), cache, flag, str(world.template)) is None


@pytest.mark.parametrize(
    ("error", "is_kept"),
    [
        ("TemplateError: roles must alternate", True),
        ("OSError: [Errno 24] Too many open files", False),
        ("Chat template rendering timed out after 30.0s.", False),
    ],
)
def test_a_fault_of_the_machine_is_not_kept(tiny_model, cache, error, is_kept):
    model = resolve_model(tiny_model)
    backend = Backend(parse_backend("hf"), trust_remote_code=False, keep_switches=False)
    backend.note_imports = lambda _: None
    request = describe_for_worker(model, LoadOptions())
    for _ in "ab":
        reader = kept._Reader(store.Store(cache))
        answers = kept.KeptAnswers(reader, "0" * 64, backend, request, read_serve_flags(()))
        with asking_probes(True):
            answers.answers([Encode("Hello")], lambda _: [Answer(error=error)], is_again=False)
        answers.save()
    assert bool(answers.reused) == is_kept
    for note in (error, "another"):
        answers = kept.KeptAnswers(reader, "1" * 64, backend, request, read_serve_flags(()))
        loaded = answers.result("load", (), {"notes": [note]}.copy)
        answers.save()
    assert (loaded == {"notes": [error]}) == is_kept


def test_a_vocabulary_that_mistral_common_reads_counts_under_any_name(copy_of, cache):
    folder, keys = copy_of("tiny"), set()
    for content in (b"one", b"other"):
        (folder / "mistral_instruct_tokenizer_240323.model.v3").write_bytes(content)
        keys.add(key_of(resolve_model(folder.path), cache))
    assert len(keys) == 2
