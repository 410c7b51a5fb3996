"""A healthy model folder with a tiny byte-level BPE tokenizer, for tests that need no download."""

import json

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

START, END, PAD, TURN = "<|start|>", "<|end|>", "<|pad|>", "<|turn|>"
_VOCABULARY_SIZE = 420
_CORPUS = [
    "The tide is high at 12:30, and the tide is low at 18:45. What is the weather in the harbour?",
    "Hello, world! You are a helpful assistant. The user asks, and the assistant answers.\n\n",
    '{"name":"Ada","city":"Paris","amount":120.50,"time":"2026-03-01 10:00:00"}\n',
    "system\nuser\nassistant\ntool\n    def tide(height):\n        return height\n",
    "Un café près de la mer. Прилив и отлив. 潮の満ち引き 🌊",
]
TEMPLATE = """\
{{- bos_token }}
{%- if tools %}{{ '<|turn|>tools\\n' + tools | tojson + eos_token }}{% endif %}
{%- for message in messages %}
    {%- if message.role not in ['system', 'user', 'assistant', 'tool'] %}
        {{- raise_exception('There is no such role.') }}
    {%- endif %}
    {{- '<|turn|>' + message.role + '\\n' }}
    {%- if message.content is string %}{{ message.content }}
    {%- elif message.content %}{% for part in message.content %}{{ part.text }}{% endfor %}
    {%- endif %}
    {%- for call in message.tool_calls or [] %}
        {{- call.function.name + (call.function.arguments | tojson) }}
    {%- endfor %}
    {{- eos_token }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|turn|>assistant\\n' }}{% endif %}"""


def write_tiny_model(folder):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=_VOCABULARY_SIZE,
        special_tokens=[START, END, PAD, TURN],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(_CORPUS, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{START} $A", pair=f"{START} $A {START}:1 $B:1", special_tokens=[(START, 0)]
    )
    special_ids = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
    settings = {
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": START,
            "eos_token": END,
            "pad_token": PAD,
            "clean_up_tokenization_spaces": False,
            "model_max_length": 2048,
        },
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "hidden_size": 64,
            "intermediate_size": 128,
            "num_attention_heads": 2,
            "num_hidden_layers": 1,
            "max_position_embeddings": 2048,
            "vocab_size": 448,  # Larger than the vocabulary, so that a test can add tokens.
            **special_ids,
        },
        "generation_config.json": special_ids,
    }
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    for name, document in settings.items():
        (folder / name).write_text(json.dumps(document, indent=2) + "\n")
    return folder
