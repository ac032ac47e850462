"""What a family's code assumes, and its config.json therefore may leave out."""

from collections.abc import Mapping

from phasetop.collectors.models.fields import Fields

# Keys that are not Hugging Face's own: `ungated` (an MLP of two matrices), `attention_in_every_layer`,
# `learned_positions` and `mlp_name` (as quantisers' ignore lists spell it).
_TIED = {"tie_word_embeddings": True}
_UNGATED = {"ungated": True}
_EARLY = {**_TIED, **_UNGATED, "learned_positions": True}
_GEMMA = {**_TIED, "head_dim": 256}
_GEMMA_3 = {
    **_GEMMA,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "vocab_size": 262_208,
    "sliding_window": 4096,
    "sliding_window_pattern": 6,
}
_GATED_DELTA = {"attn_output_gate": True, "full_attention_interval": 4}
_SPARSE_BLOCK = {"mlp_name": "block_sparse_moe"}

DEFAULTS: dict[str, Mapping[str, object]] = {
    "afmoe": {"attn_output_gate": True},
    "apertus": _UNGATED,
    "arcee": _UNGATED,
    "bloom": {**_TIED, **_UNGATED},
    "codegen": _UNGATED,
    "cohere": _TIED,
    "cohere2": {**_TIED, "sliding_window_pattern": 4},
    "ernie4_5": _TIED,
    "ernie4_5_moe": _TIED,
    "exaone4": {"sliding_window_pattern": 4},
    "falcon": {**_TIED, **_UNGATED, "multi_query": True},
    "falcon_h1": {"attention_in_every_layer": True},
    "gemma": _GEMMA,
    "gemma2": {**_GEMMA, "sliding_window_pattern": 2},
    "gemma3": _GEMMA_3,
    "gemma3n": {**_GEMMA, "sliding_window_pattern": 5},
    "gemma4": {**_GEMMA, "sliding_window_pattern": 6},
    "gpt2": _EARLY,
    "gpt_bigcode": {**_EARLY, "multi_query": True},
    "gpt_neo": _EARLY,
    "gpt_neox": _UNGATED,
    "gpt_oss": {"sliding_window_pattern": 2},
    "gptj": _UNGATED,
    "granitemoe": _SPARSE_BLOCK,
    "granitemoehybrid": _SPARSE_BLOCK,
    "granitemoeshared": _SPARSE_BLOCK,
    "hunyuan_v1_moe": {"num_shared_expert": 1},
    "jais2": _UNGATED,
    "lfm2": _TIED,
    "lfm2_moe": _TIED,
    "llama4": {"mlp_name": "feed_forward", "attention_chunk_size": 8192, "no_rope_layer_interval": 4},
    "mamba": _TIED,
    "mimo_v2_flash": {"swa_num_key_value_heads": 8},
    "minimax": _SPARSE_BLOCK,
    "minimax_m2": _SPARSE_BLOCK,
    "mixtral": _SPARSE_BLOCK,
    "mpt": {**_TIED, **_UNGATED},
    "nemotron": _UNGATED,
    "nemotron_h": {**_UNGATED, "mlp_name": "mixer"},
    "olmo3": {"sliding_window_pattern": 4},
    "opt": _EARLY,
    "persimmon": _UNGATED,
    "phi": _UNGATED,
    "phimoe": _SPARSE_BLOCK,
    "qwen2": {"use_sliding_window": False},
    "qwen2_moe": {"use_sliding_window": False},
    "qwen3": {"use_sliding_window": False, "head_dim": 128},
    "qwen3_5": _GATED_DELTA,
    "qwen3_5_moe": _GATED_DELTA,
    "qwen3_moe": {"use_sliding_window": False},
    "qwen3_next": _GATED_DELTA,
    "smollm3": _TIED,
    "starcoder2": {**_TIED, **_UNGATED},
}
# A multimodal config lists only what differs from its text model's defaults, which are these for Llama and Mistral.
_SEVEN_B = {"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "vocab_size": 32_000}
NESTED_DEFAULTS: dict[str, Mapping[str, object]] = {
    "llama": {**_SEVEN_B, "intermediate_size": 11_008},
    "mistral": {**_SEVEN_B, "intermediate_size": 14_336, "num_key_value_heads": 8},
}
_TEXT_SECTIONS = ("text_config", "llm_config", "language_config")


def text_settings(config: Fields) -> Fields:
    """The text model's settings, with its family's defaults filled in."""
    outer = config.section("thinker_config") if config.has("thinker_config") else config
    nested = outer.section(*_TEXT_SECTIONS)
    text = nested if nested.values else outer
    family = (text.text("model_type") or outer.text("model_type")).removesuffix("_text")
    shared = {key: outer.values[key] for key in ("tie_word_embeddings", "vocab_size") if outer.has(key)}
    defaults = {**(NESTED_DEFAULTS.get(family, {}) if nested.values else {}), **DEFAULTS.get(family, {})}
    values = {**defaults, **shared, **text.values, "model_type": family}
    if outer.flag("tie_word_embeddings"):
        values["tie_word_embeddings"] = True
    return Fields(values, config.origin)
