import pytest

from tests.findings import errors
from tests.pooling.models import as_embedder, bert, classifier, embedder, reranker
from tests.weights import save_weights


@pytest.fixture
def broken(check):
    def run(folder, flags=""):
        report = check(folder, backends=["tokenizers"], suites=["edge"], serve_args=flags)
        assert report.verdict == ("fail" if errors(report) else "pass")
        return [each.rule for each in errors(report)] == ["same-task"]

    return run


@pytest.mark.parametrize(
    ("make", "right", "wrong"),
    [
        (classifier, "--convert classify", ["--convert embed", "--runner generate"]),
        (reranker, "--runner pooling", ["--convert embed"]),
        (embedder, "--convert embed", ["--convert classify", "--runner generate"]),
        (bert, "--runner pooling", ["--runner generate"]),
    ],
)
def test_a_flag_that_chooses_another_task(broken, tmp_path, make, right, wrong):
    folder = make(tmp_path / "model")
    assert not broken(folder, right)
    assert all(broken(folder, flags) for flags in wrong)


def test_a_flag_must_keep_the_number_of_labels(broken, tmp_path):
    folder, flag = classifier(tmp_path / "model"), "--hf-overrides.num_labels"
    assert not broken(folder, f"{flag} 3")
    assert broken(folder, f"{flag} 1") and broken(folder, """--hf-overrides '{"num_labels": 5}'""")
    assert broken(reranker(tmp_path / "reranker"), f"{flag} 2")
    save_weights(folder.path, {"classifier.weight": 5})
    assert not broken(folder, f"{flag} 5")


def test_a_flag_must_keep_the_order_of_the_labels(broken, tmp_path):
    folder, flag = classifier(tmp_path / "model"), "--hf-overrides.id2label"
    assert broken(folder, f"""{flag} '{{"0": "flood", "1": "ebb", "2": "slack"}}'""")
    assert not broken(folder, f"""{flag} '{{"0": "out", "1": "in", "2": "slack"}}'""")


def test_a_decoder_may_embed_and_must_once_it_was_trained_to(broken, tiny):
    assert not broken(tiny, "--convert embed")
    assert broken(as_embedder(tiny), "--runner generate")


def test_an_embedder_that_kept_the_architecture_of_a_classifier(broken, tmp_path):
    folder = as_embedder(classifier(tmp_path / "model"))
    assert broken(folder)
    assert not broken(folder, """--hf-overrides '{"architectures": ["BertModel"]}'""")


def test_the_gate_blocks_it_and_no_edit_fixes_it(cli, tmp_path):
    folder, flags = classifier(tmp_path / "model"), "--serve-args=--convert embed"
    assert cli.run("check", folder, "--suite=edge", flags, "--report=report.json") == 1, cli.output
    assert "another task" in cli.output and cli.gate(folder, flags) == 1
    assert cli.run("fix", "report.json", "--model", folder, flags, "-o", "fixed") == 1, cli.output
    assert "your data" not in cli.output
