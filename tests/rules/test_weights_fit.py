import os

from msgspec.structs import replace

from parity.models.weights import read_weights
from parity.rules import weights_fit
from tests.findings import only_error
from tests.releases import adapter
from tests.weights import INPUT, OUTPUT, save_weights, vocab_size


def test_an_embedding_with_fewer_rows_than_the_config_states(broken, tiny):
    rows = vocab_size(tiny) + 64
    path = save_weights(tiny.set("config.json", vocab_size=rows), {INPUT: rows, OUTPUT: rows})
    assert not broken("weights-fit", tiny)
    assert broken("weights-fit", tiny.set("config.json", vocab_size=rows + 3)) == {"config"}
    os.truncate(path, 400)
    assert broken("weights-fit", tiny) == {"damaged"}


def test_an_adapters_saved_embedding_needs_a_row_for_each_token(broken, inspected, tiny, tmp_path):
    folder, size = adapter(tmp_path / "adapter", tiny, tiny), inspected(tiny).facts.size
    for rows, keys in ((size, set()), (size - 1, {"tokenizer"})):
        save_weights(folder, {f"base_model.model.{INPUT}": rows}, "adapter_model.safetensors")
        assert broken("weights-fit", folder) == keys


def test_the_id_of_damaged_weights_follows_the_files_and_no_sentence(check, tiny, monkeypatch):
    def finding_id():
        return only_error(check(tiny, backends=[], suites=["invariants"])).id

    def reworded(model):
        return replace(read_weights(model), unread="in other words")

    path = save_weights(tiny, {INPUT: vocab_size(tiny)})
    os.truncate(path, 400)
    first = finding_id()
    monkeypatch.setattr(weights_fit, "read_weights", reworded)
    assert finding_id() == first
    os.truncate(path, 300)
    assert finding_id() != first
