"""Tiny random models, adapters and a character tokenizer. Nothing here is downloaded."""

import string

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from solver.specs import Adapter

SPECIAL = ["<unk>", "<s>", "</s>"]
VOCABULARY = [*SPECIAL, *string.digits, *string.ascii_letters, *string.punctuation, " ", "\n"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}[assistant]"
)
LLAMA_31_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FAMILIES = {
    "llama": {"rope_parameters": LLAMA_31_ROPE},
    "qwen2": {},
    "qwen3": {},
    "mistral": {"sliding_window": None},
    "gemma": {"tie_word_embeddings": False},
}


def tokenizer():
    core = Tokenizer(models.WordLevel({token: i for i, token in enumerate(VOCABULARY)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Split(Regex("[\\s\\S]"), "isolated")
    core.decoder = decoders.Fuse()
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core,
        unk_token="<unk>",
        bos_token="<s>",
        eos_token="</s>",
        chat_template=TEMPLATE,
    )


def model(family="llama", seed=0, **overrides):
    settings = {
        "vocab_size": len(VOCABULARY),
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 4096,
        "initializer_range": 0.2,  # large enough for every token of the context to matter
        "bos_token_id": 1,
        "eos_token_id": 2,
        "pad_token_id": None,
    }
    config = AutoConfig.for_model(family, **settings | FAMILIES.get(family, {}) | overrides)
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()


def save_model(folder, **options):
    model(**options).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def with_adapter(base, seed, strength=1.0, **options):
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(seed)
    settings = {"r": 4, "lora_alpha": 8 * strength, "target_modules": "all-linear"}
    return get_peft_model(base, LoraConfig(init_lora_weights=False, **settings | options)).eval()


def save_adapter(folder, base, seed, **options):
    with_adapter(base, seed, **options).save_pretrained(folder)
    config, weights = folder / "adapter_config.json", folder / "adapter_model.safetensors"
    return Adapter(str(folder), config.read_text(), weights.read_bytes())
