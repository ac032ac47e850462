"""Count each architecture's parameters with transformers, as the reference for the config.json rules.

Needs torch and transformers, and no download: each model is its family's default config, built on the meta device.

    python bench/architectures.py > tests/collectors/models/architectures.jsonl
"""

import json
import re

import torch
import transformers

FAMILIES = """
    afmoe apertus arcee bamba bloom cohere cohere2 deepseek_v2 deepseek_v3 deepseek_v32 dots1 ernie4_5 ernie4_5_moe
    exaone4 falcon falcon_h1 falcon_mamba gemma gemma2 gemma3_text gemma3n_text gemma4_text glm4 glm4_moe glm4_moe_lite
    glm_moe_dsa gpt2 gpt_bigcode gpt_neox gpt_oss gptj granite granitemoe granitemoehybrid granitemoeshared
    hunyuan_v1_dense hunyuan_v1_moe jamba kimi_linear lfm2 lfm2_moe llama llama4_text mamba mamba2 mimo_v2_flash minimax
    minimax_m2 ministral ministral3 mistral mixtral mpt nemotron_h olmo olmo2 olmo3 olmo_hybrid olmoe opt phi phi3
    phimoe qwen2 qwen2_moe qwen3 qwen3_5_moe_text qwen3_5_text qwen3_moe qwen3_next seed_oss smollm3 stablelm starcoder2
"""
# Where the defaults cannot be built, or leave out the family's own kind of layer.
SETTINGS: dict[str, dict[str, object]] = {
    "bamba": {"attn_layer_indices": [9, 18, 27]},
    "deepseek_v2": {"num_experts_per_tok": 6},
    "dots1": {"n_routed_experts": 128, "num_experts_per_tok": 6, "n_shared_experts": 2},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 16},
    "granitemoeshared": {"shared_intermediate_size": 1024},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"num_experts": 16, "moe_topk": 2, "head_dim": 128},
    "lfm2": {"full_attn_idxs": [2, 5, 8]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 16},
    "ministral": {"head_dim": 128},
}
NO_BEARING_ON_SIZE = re.compile(
    r"token_id|drop|_eps|initializer|^output_|rope_param|label|_version|return_dict|use_cache|_name_or|chunk_size_feed"
)


def main() -> None:
    for family in FAMILIES.split():
        config = transformers.AutoConfig.for_model(family, **SETTINGS.get(family, {}))
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(config)
        written = json.loads(config.to_json_string(use_diff=False))
        kept = {
            key: value for key, value in written.items() if value is not None and not NO_BEARING_ON_SIZE.search(key)
        }
        row = {"family": family, "parameters": sum(tensor.numel() for tensor in model.parameters()), "config": kept}
        print(json.dumps(row, separators=(",", ":")))


if __name__ == "__main__":
    main()
