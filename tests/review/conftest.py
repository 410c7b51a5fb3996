import pytest

from parity.backends import Pool


@pytest.fixture
def parity_cli(run_cli, pool, monkeypatch):
    """The commands in this process. Those that open a pool of their own get the shared one too."""
    for module in ("parity.cli.fix", "parity.cli.record", "parity.api.running"):
        monkeypatch.setattr(f"{module}.Pool", lambda: pool)
    monkeypatch.setattr(Pool, "__exit__", lambda self, *_: self is pool or self.close())
    return run_cli


@pytest.fixture
def fine_tune(copy_of):
    """A fine-tune of the tiny model, with two new tokens and an edited template."""
    folder = copy_of("tiny").add_token("<plan>").add_token("</plan>", special=True)
    folder.set("config.json", vocab_size=folder.read("config.json")["vocab_size"] + 2)
    return folder.set_template(folder.template.replace("{{- bos_token }}", "{{- bos_token }}Plan first."))
