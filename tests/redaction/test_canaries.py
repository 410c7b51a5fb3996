"""Canaries stand wherever users' text can. CI lets none out, and with `--show-text` they do show."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from parity.report import read_report
from parity.run import DataFile, Target
from parity.run.baseline.recording import record
from parity.run.baseline.snapshot_file import write_snapshot
from parity.run.session import Session
from tests.redaction.canaries import ECHOES, FORMATS, NUMBER, WORD, Canaries, as_file, echoing, spellings_in
from tests.tiny_model import END

ROUNDS = 2
A, B, C = (WORD + letter for letter in "abc")
ONLY_DATA = {"check": ("--suite", "streaming"), "scan": ("--workers", "1")}


def saved(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


@pytest.mark.parametrize("kind", ["table", "texts", "chats"])
def test_correct_misshapen_and_damaged_files_in_every_format(both, tiny_model, tmp_path, kind):
    random, leaks = Canaries(kind), []
    for number, file_format in enumerate(FORMATS * (ROUNDS + 1)):
        records, is_correct = random.records(kind), number < len(FORMATS)
        for _ in range(0 if is_correct else 3):
            at = random.randrange(len(records))
            records[at] = random.misshapen(records[at])
        content = as_file(records, file_format)
        content = content if is_correct or random.random() < 0.5 else random.damaged(content)
        path = saved(tmp_path, f"{number}.{file_format}", content)
        command = random.choice(list(ONLY_DATA))
        flags = ["--backend", "rust", "--context", random.choice([20, 250])]
        if kind == "table":
            flags += random.choice([[], ["--group-by", "key"], ["--timestamp", "key"], ["--order-by", "kez"]])
        plain, _ = both(command, tiny_model, f"--{kind}", path, *ONLY_DATA[command], *flags)
        assert "Traceback" not in plain.output, plain.output
        leaks.append(bool(plain.leaks))
    assert sum(leaks) >= len(leaks) / 6


def chats(*messages):
    return "".join(json.dumps({"messages": [each]}) + "\n" for each in messages)


# A file, its flags, and the words that must still tell the place and the cause.
MESSAGES = {
    "t.csv time": (f"at,a\n2026-03-01,1\n{A},2\n", "--timestamp at --table", "t.csv, line 3: the timestamp"),
    "t.csv twice": (f"{A},{A},n\nx,y,1\n", "--table", "is used twice"),
    "t.csv no column": (f"{A},{B}\n{C},{C}\n", "--group-by key --table", "has no column 'key'"),
    "t.csv comma": (f"{A};n\n1,5;2\n2,5;3\n", "--table", "t.csv, line 2"),
    "t.csv long group": (f"key,a\n{A},{'tide ' * 400}\n", "--context 300 --group-by key --table", "line 2"),
    "t.jsonl dates": (f'{{"{A}_at": "2026-03-01"}}\n', "--table", "as dates"),
    "t.jsonl unread": (f'{{"text": "x", "{A}": 1}}\n', "--texts", "these fields were not checked"),
    "t.jsonl unclear": (f'{{"{A}": "x", "{B}": "y"}}\n', "--texts", "Add --field"),
    "t.json wrapped": (f'{{"{A}": [{{"text": "x"}}]}}', "--texts", "are taken from the key"),
    "t.txt special": (f"x\n{A}{END}\n", "--texts", "t.txt, line 2"),
    "t.jsonl refused": (
        chats({"role": "user", "content": "x"}, {"role": A, "content": B}),
        "--chats",
        "refuses rows of the data, first at",
    ),
}


@pytest.mark.parametrize("command", ONLY_DATA)
def test_a_redacted_message_keeps_its_place_and_its_cause(both, copy_of, tmp_path, command):
    model = copy_of("tiny").path
    template = model / "chat_template.jinja"
    template.write_text(template.read_text().replace("'There is no such role.'", "message | tojson"))
    for name, (content, flags, words) in MESSAGES.items():
        path = saved(tmp_path, name.split()[0], content)
        plain, redacted = both(command, model, "--backend", "rust", *ONLY_DATA[command], *flags.split(), path)
        assert words in redacted.output, name
        if name == "t.txt special":  # Shrinking leaves only the token.
            assert END in plain.output and END not in redacted.output
        else:
            assert plain.leaks, name


@pytest.mark.parametrize("command", ONLY_DATA)
def test_the_first_row_of_a_csv_file_with_no_header_is_not_shown(both, tiny_model, tmp_path, command):
    for rows in (f"{A} one,{NUMBER}\n{B} two,2\n", f"{A} one\n{B} two\n", f"{A},{B}\n{C},{C}\n"):
        path = saved(tmp_path, "t.csv", rows)
        _, redacted = both(command, tiny_model, "--backend", "rust", *ONLY_DATA[command], "--texts", path)
        assert "t.csv" in redacted.output


@pytest.mark.parametrize("command", ONLY_DATA)
@pytest.mark.parametrize("kind", ["requests", "rollouts"])
def test_logs(both, tiny_model, tokenizer, tmp_path, command, kind):
    random, ids, other = Canaries(kind), tokenizer.encode(f"{A} {C}").ids, tokenizer.encode(B).ids
    choice = {"message": {"content": B, "reasoning": C}, "token_ids": ids}
    rows = {
        "requests": [
            {"prompt": B, "prompt_token_ids": ids},
            {"prompt": ids[1:], "prompt_token_ids": ids[1:]},
            {"request": random.chat(), "response": {"choices": [], "usage": {"prompt_tokens": 3}}},
            {"request": random.chat(), "response": {"prompt_token_ids": other, "choices": [choice]}},
        ],
        "rollouts": [
            {"turns": [{"prompt_token_ids": each, "token_ids": ids} for each in (ids, other)]},
            {"rollout_id": A, "prompt_token_ids": [*ids, int(NUMBER)], "token_ids": other},
        ],
    }[kind]
    path = saved(tmp_path, "l.jsonl", as_file([*rows, *map(random.misshapen, rows * 8)], "jsonl"))
    plain, redacted = both(command, tiny_model, "--backend", "rust", *ONLY_DATA[command], f"--{kind}", path)
    assert {"text", "ids"} <= plain.leaks and "l.jsonl, line 1" in redacted.output


@pytest.mark.parametrize("command", ONLY_DATA)
def test_trained_rows(both, copy_of, tokenizer, tmp_path, command):
    model, random = copy_of("tiny"), Canaries(command)
    model.add_token(C)  # A word of the user's that became a token.
    ids = tokenizer.encode(f"{A} {C}").ids
    rows = [
        {"input_ids": ids, "text": f"{A} {C}"},
        {"input_ids": ids, "text": B, A: B},
        {"input_ids": ids, "labels": [*ids[1:], int(NUMBER)]},
        {"input_ids": [*ids, int(NUMBER)]},
        {"input_ids": ids, "labels": ids} | random.chat(),
    ]
    path = saved(tmp_path, "t.jsonl", as_file([*rows, *map(random.misshapen, rows * 3)], "jsonl"))
    plain, redacted = both(command, model, "--backend", "rust", *ONLY_DATA[command], "--trained", path)
    assert {"text", "ids", "number"} <= plain.leaks and "t.jsonl, line 4" in redacted.output
    assert any(C in each.summary for each in plain.report.findings)


@pytest.mark.parametrize("way", ECHOES)
def test_a_backend_that_echoes_its_input(both, plug_in, tiny_model, tmp_path, way):
    random, backend = Canaries(way), ("--backend", plug_in("echo", echoing(way)))
    leaks = set()
    for command, kind in zip(("check", "scan"), ("texts", random.choice(["table", "chats"])), strict=True):
        kind = "table" if way == "a failed batch" else kind
        records = [{"text": random.word()}] if kind == "texts" else random.records(kind)[:1]
        path = saved(tmp_path, f"{kind}.jsonl", as_file(records, "jsonl"))
        only = ("--suite", "added-tokens") if command == "check" else ONLY_DATA[command]
        arguments = (command, tiny_model, *backend, f"--{kind}", path, *only)
        plain, redacted = both(*arguments)
        assert len(redacted.report.not_run) == len(plain.report.not_run)
        leaks |= plain.leaks
    assert "ids" in leaks if way in ("wrong IDs", "a mask", "a stale answer") else "text" in leaks


@pytest.fixture
def server(tokenizer):
    """A server that turns each canary down with its own words. Its engine is dead once it meets `C`."""

    class Handler(BaseHTTPRequestHandler):
        def reply(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_GET(self):
            self.reply(*((200, {"data": [{"id": "m"}]}) if self.path == "/v1/models" else (404, {})))

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path != "/tokenize" or "prompt" not in body:
                self.reply(404, {})
            elif WORD in body["prompt"]:
                self.reply(500 if C in body["prompt"] else 400, {"error": {"message": body["prompt"]}})
            else:
                encoded = tokenizer.encode(body["prompt"], add_special_tokens=body["add_special_tokens"])
                self.reply(200, {"tokens": encoded.ids})

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{listening.server_port}"
        listening.shutdown()


@pytest.mark.parametrize(("text", "words"), [(A, "refused"), (C, "the server is no longer healthy")])
def test_a_servers_error_bodies(both, server, tiny_model, tmp_path, text, words):
    texts = saved(tmp_path, "t.txt", text)
    plain, redacted = both("scan", tiny_model, "--backend", server, "--workers", "1", "--texts", texts)
    assert "text" in plain.leaks and "HTTP" in plain.output and words in redacted.output


def test_the_rows_in_a_snapshot(both, pool, copy_of, tiny_model, tmp_path):
    texts = DataFile(file=str(saved(tmp_path, "t.txt", A)))
    session = Session(Target(model=str(tiny_model), suites=[], texts=[texts]), pool)
    write_snapshot(record(session, session.suites.names()), tmp_path / "s.jsonl")
    normalizer = {"type": "Replace", "pattern": {"Regex": "(?<=Z[q-r]x[j-k]k)v"}, "content": ""}
    changed = copy_of("tiny").set("tokenizer.json", normalizer=normalizer)
    against = ("--backend", "rust", "--suite", "streaming", "--against", tmp_path / "s.jsonl")
    plain, redacted = both("check", changed, *against)
    assert {"text", "ids"} <= plain.leaks and redacted.exit_code == 1


def test_a_finding_on_our_own_probes_keeps_its_example(both, copy_of, tiny_model):
    changed = copy_of("tiny").set("tokenizer.json", normalizer={"type": "Lowercase"})
    plain, redacted = both("diff", tiny_model, changed)
    assert redacted.exit_code == 1 and redacted.report.findings == plain.report.findings
    assert redacted.report.models == plain.report.models


def test_a_fault_of_ours_shows_where_it_is_and_not_what_it_met(both, tiny_model, tmp_path, monkeypatch):
    def of_rules(*_):
        try:
            int(A)
        except ValueError as error:
            raise KeyError(B) from error

    monkeypatch.setattr("parity.run.rows.evidence.of_rules", of_rules)
    texts = ("--texts", saved(tmp_path, "t.txt", "x"))
    plain, redacted = both("check", tiny_model, "--backend", "rust", "--suite", "streaming", *texts)
    assert plain.leaks and redacted.exit_code == 3
    assert "in of_rules" in redacted.output and "KeyError: (redacted)" in redacted.output


USERS_TESTS = f"""
import logging, warnings, pytest

pytestmark = pytest.mark.parity(model=MODEL, backends=[BACKEND])

@pytest.fixture(params=["{A}"])
def row(request):
    print(request.param)
    return request.param

@pytest.mark.parametrize("text", ["{B}", pytest.param("fine", id="{C}")])
def test_parameters(parity_check, text, row):
    parity_check.encode(text)

def test_assertion(parity_check, row):
    logging.error(row)
    warnings.warn(row)
    assert parity_check.encode("fine") == ["{A}"]

class TestInAClass:
    @pytest.mark.parametrize("role", ["{A}"])
    def test_wrong_type(self, parity_check, role):
        parity_check.chat([role])
"""


@pytest.mark.slow
def test_pytest_under_xdist_and_in_junit(pytester, run, plug_in, tokenizer, tiny_model, tmp_path):
    backend, texts = plug_in("echo", echoing("a refusal")), saved(tmp_path, "t.txt", A)
    run("check", tiny_model, "--backend", backend, "--suite", "streaming", "--texts", texts, "--show-text")
    (repro,) = tmp_path.glob("run0/.parity/*.json")
    stored = json.loads(repro.read_text())
    stored["finding"]["summary"] += A
    for side in stored["sides"]:
        side["model"] = str(tiny_model)
    saved(pytester.path, "case.parity.json", json.dumps(stored))
    settings = f'model = "{tiny_model}"\nbackends = ["{backend}"]\nsuites = []\n'
    saved(pytester.path, "own.parity.toml", f'{settings}[[texts]]\nfile = "{texts}"\n')
    bad = saved(tmp_path, "t.csv", f"at,a\n2026-03-01,1\n{A},2\n")
    saved(pytester.path, "bad.parity.toml", f'{settings}[[tables]]\nfile = "{bad}"\ntimestamp = "at"\n')
    pytester.makepyfile(test_own=f"MODEL, BACKEND = {str(tiny_model)!r}, {backend!r}\n{USERS_TESTS}")
    inputs = set(pytester.path.iterdir())

    def outputs(*flags):
        reports = ("--parity-report=r.json", "--junitxml=junit.xml", "-ojunit_logging=all")
        done = pytester.runpytest_subprocess(
            "--parity", "-vv", "-rA", "--showlocals", "--continue-on-collection-errors", *reports, *flags
        )
        done.assert_outcomes(passed=2, failed=5, errors=1)
        written = {path for path in pytester.path.rglob("*") if path.is_file()} - inputs
        return {path.name: path.read_text() for path in written if path.suffix != ".pyc"}

    redacted = outputs("-n1")
    assert {name: text for name, text in redacted.items() if spellings_in(text, tokenizer)} == {}
    assert read_report(pytester.path / "r.json").verdict == "fail"
    for words in ("test_parameters[1]", "test_own.py:19: AssertionError", "t.txt, line 1", "t.csv, line 3"):
        assert words in redacted["stdout"] and words in redacted["junit.xml"]
    plain = outputs("--parity-show-text")
    assert all(
        spellings_in(plain[name], tokenizer) for name in ("stdout", "junit.xml", "r.json", "summary.md")
    )
