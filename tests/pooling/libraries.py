"""Asks vLLM and sentence-transformers directly. Each function runs in the oracle's process."""

import shutil
from importlib import import_module


def kind_in_vllm(folder, options):
    """Resolves a model as the server does, with its architecture's real class."""
    from vllm import ModelRegistry
    from vllm.config import ModelConfig
    from vllm.entrypoints.pooling.utils import enable_scoring_api

    for name in ("Llama", "Bert", "Idefics3"):
        for suffix in ("Model", "ForCausalLM", "ForSequenceClassification", "ForConditionalGeneration"):
            # vLLM would import each class in a process of its own, which takes half a minute.
            lazy = ModelRegistry.models.get(name + suffix)
            if getattr(lazy, "module_name", "").startswith("vllm."):
                ModelRegistry.register_model(name + suffix, lazy.load_model_cls())
    config = ModelConfig(folder, **options)
    if config.runner_type == "generate":
        media = config.multimodal_config
        return "vision" if media and media.get_limit_per_prompt("image") else "text"
    if config.score_type != "cross-encoder":
        return "embedding"
    return "reranking" if enable_scoring_api(("classify",), config) else "classification"


def architectures_in_vllm():
    """Returns the names in each of vLLM's tables of architectures."""
    tables = vars(import_module("vllm.model_executor.models.registry"))
    names = "TEXT_GENERATION MULTIMODAL EMBEDDING LATE_INTERACTION REWARD SEQUENCE_CLASSIFICATION"
    return {name: list(tables[f"_{name}_MODELS"]) for name in [*names.split(), "TOKEN_CLASSIFICATION"]}


def saved_again(source, folder, texts):
    """Gives the model random weights and saves it. Returns its IDs for the texts, before and after."""
    from sentence_transformers import SentenceTransformer
    from transformers import AutoConfig, AutoModel

    AutoModel.from_config(AutoConfig.from_pretrained(source)).save_pretrained(source)
    model = SentenceTransformer(source, device="cpu")
    model.save(folder, create_model_card=False)
    return [
        [each.encode(text, output_value=None)["input_ids"].tolist() for text in texts]
        for each in (model, SentenceTransformer(folder, device="cpu"))
    ]


def handed_over(source, folder, is_embedder):
    """Returns the copy that the callback takes of a live model, which is then saved in `folder`."""
    from sentence_transformers import SentenceTransformer
    from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer

    from parity.callback.handover import Job, write_job

    AutoModel.from_config(AutoConfig.from_pretrained(source)).save_pretrained(source)
    if is_embedder:
        model = SentenceTransformer(source, device="cpu", prompts={"query": "query: "})
        tokenizer = model.tokenizer
    else:
        model = AutoModelForSequenceClassification.from_pretrained(source)
        tokenizer = AutoTokenizer.from_pretrained(source)
    job = Job(snapshot="", trainer="", model="", template=None, redact=True, runs_own_code=False)
    taken = shutil.move(write_job(job, tokenizer, model, [], None), f"{folder}-job")
    model.save_pretrained(folder, **({"create_model_card": False} if is_embedder else {}))
    return f"{taken}/model"


def trained(source, folder, is_embedder, prompts=None, saved_prompts=None):
    """Trains one step with the callback, and saves the model. The recorder's job is left in `folder`-job."""
    from unittest.mock import patch

    import sentence_transformers as st
    from datasets import Dataset
    from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

    from parity import ParityCallback

    class KeptJob:
        def __init__(self, path, job):
            shutil.rmtree(path) if job.is_first_step else shutil.move(path, f"{folder}-job")

        def ends_within(self, seconds):
            return True

        def wait(self):
            return [], None

    head = AutoModel if is_embedder else AutoModelForSequenceClassification
    head.from_config(AutoConfig.from_pretrained(source)).save_pretrained(source)
    columns = {"ask": ["when is high tide", "one ship"], "reply": ["zanzibar quay", "two boats sail far"]}
    options = {"output_dir": folder, "max_steps": 1, "report_to": [], "use_cpu": True, "prompts": prompts}
    options |= {"save_strategy": "no", "disable_tqdm": True}
    if is_embedder:
        model = st.SentenceTransformer(source, device="cpu", prompts=saved_prompts)
        kind, args = st.SentenceTransformerTrainer, st.SentenceTransformerTrainingArguments(**options)
    else:
        model = st.CrossEncoder(source, device="cpu")
        kind, args = st.CrossEncoderTrainer, st.CrossEncoderTrainingArguments(**options)
    data = Dataset.from_dict(columns | {"label": [1.0, 0.0]})
    with patch("parity.callback.trainer_callback.Recorder", KeptJob):
        kind(model=model, args=args, train_dataset=data, callbacks=[ParityCallback()]).train()
    model.save_pretrained(folder, create_model_card=False)
    return "preprocess" in vars(model)
