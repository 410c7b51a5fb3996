import ast
import re
from importlib.util import find_spec
from pathlib import Path

from parity.models.files import deciding_files


def test_every_file_that_a_tokenizer_of_transformers_reads_is_hashed(tmp_path):
    sources = Path(find_spec("transformers").origin).parent.glob("models/*/tokenization_*.py")
    found = (re.search(r"^VOCAB_FILES_NAMES = (\{.*?\})", each.read_text(), re.M | re.S) for each in sources)
    names = {name for each in found if each for name in ast.literal_eval(each[1]).values()}
    assert "dict.txt" in names
    assert deciding_files([*names, "requirements.txt", "train_log.txt"], tmp_path) == sorted(names)
