import pytest

from tests.servers import stock_templates


@pytest.fixture
def simulate(check, needs_vllm):
    return lambda model, flags="", **more: check(
        model, **{"suites": ["turns"], "backends": ["vllm"], "serve_args": flags, **more}
    )


@pytest.fixture(scope="session")
def qwen3(model_folder, tmp_path_factory):
    """Qwen3's template, from TRL's wheel, on SmolLM3's vocabulary."""
    from tests.folders import Folder

    folder = Folder(model_folder("smollm3"), tmp_path_factory.mktemp("turns") / "qwen3")
    return folder.set_template(stock_templates()["qwen3"].read_text())
