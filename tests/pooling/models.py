"""A small BERT in the layouts of an embedder, a reranker and a classifier. It needs no download."""

import json
import string

from tokenizers import BertWordPieceTokenizer, processors

from tests.folders import Folder

LIMIT, POSITIONS = 48, 64
INPUT_CONFIG, SENTENCE_CONFIG = "sentence_bert_config.json", "config_sentence_transformers.json"
_WORDS = "tide Tide quay query one ship two boats three men sail to far port and back when is high"
_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_LETTERS = [*string.ascii_letters, *string.digits, *string.punctuation]
VOCABULARY = [*_SPECIAL, *_LETTERS, *(f"##{each}" for each in _LETTERS), *_WORDS.split()]
_PACKAGE = "sentence_transformers.models"


def bert(path, architecture="BertModel", lowercase=True, **config):
    path.mkdir()
    folder = Folder(path, path)
    ids = {token: number for number, token in enumerate(VOCABULARY)}
    tokenizer, frame = BertWordPieceTokenizer(ids, lowercase=lowercase), "[CLS] $A [SEP]"
    marks = [(each, ids[each]) for each in ("[CLS]", "[SEP]")]
    tokenizer.post_processor = processors.TemplateProcessing(frame, f"{frame} $B:1 [SEP]:1", marks)
    tokenizer.save(str(path / "tokenizer.json"))
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    sizes |= {"vocab_size": len(VOCABULARY), "max_position_embeddings": POSITIONS}
    folder.set("config.json", architectures=[architecture], model_type="bert", **sizes, **config)
    return folder.set(tokenizer_class="BertTokenizer", do_lower_case=lowercase, model_max_length=POSITIONS)


def set_modules(folder, *modules):
    listed = [
        {
            "idx": number,
            "name": str(number),
            "path": path,
            "type": kind if "." in kind else f"{_PACKAGE}.{kind}",
        }
        for number, (kind, path) in enumerate(modules)
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    return folder


def as_embedder(folder, **input_config):
    (folder / "1_Pooling").mkdir()
    width = folder.read("config.json")["hidden_size"]
    folder.set("1_Pooling/config.json", word_embedding_dimension=width, pooling_mode_mean_tokens=True)
    if input_config:
        folder.set(INPUT_CONFIG, **input_config)
    return set_modules(folder, ("Transformer", ""), ("Pooling", "1_Pooling"))


def embedder(path, lowercase=True, **input_config):
    return as_embedder(bert(path, lowercase=lowercase), max_seq_length=LIMIT, **input_config)


def reranker(path):
    head = {"id2label": {"0": "score"}, "sentence_transformers": {"activation_fn": "torch.nn.Identity"}}
    return bert(path, "BertForSequenceClassification", **head)


def classifier(path):
    return bert(path, "BertForSequenceClassification", id2label={"0": "ebb", "1": "flood", "2": "slack"})


def with_default_prompt(folder, prompt="query: "):
    return folder.set(SENTENCE_CONFIG, prompts={"query": prompt}, default_prompt_name="query")


def named(report, severity=None):
    """Returns each finding by its cause and its detail, as in `truncation (refused)`."""
    found = (each for each in report.findings if severity in (None, each.severity))
    return {each.name.partition(": ")[2].removesuffix(" in your rows"): each for each in found}


def write_rows(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return [{"file": str(path)}]
