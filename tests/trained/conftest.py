import pytest

from tests.trained.rows import tokenizer_of, write_rows


@pytest.fixture
def tiny(tiny_model):
    return tokenizer_of(tiny_model)


@pytest.fixture
def judged(check, tiny_model, tmp_path):
    """Checks rows, or a file of them, and nothing else."""

    def run(rows, model=tiny_model, **target):
        path = write_rows(tmp_path / "rows.jsonl", rows) if isinstance(rows, list) else rows
        return check(model, **{"suites": [], "backends": [], "trained": [{"file": str(path)}], **target})

    return run
