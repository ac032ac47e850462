"""The lists of flags that are too long for a row of the table of servers."""

import re

from phasetop.collectors.discovery.flags import Setting, gibibytes, is_on, name, proportions, seconds, switch, whole

_ALL_LAYERS = 1_000_000


def _backend(text: str) -> str | None:
    device = re.match(r"([A-Za-z]{3,12})\d", text)
    return device[1].lower() if device else None


def _limit(text: str) -> int | None:
    """Zero stands for no limit, or for the engine's own choice."""
    return whole(text) or None


LLAMACPP = (
    Setting("-sm --split-mode LLAMA_ARG_SPLIT_MODE", "split_mode", name),
    Setting("-ts --tensor-split LLAMA_ARG_TENSOR_SPLIT", "tensor_split", proportions),
    Setting("-ngl --gpu-layers --n-gpu-layers LLAMA_ARG_N_GPU_LAYERS", "gpu_layers"),
    Setting("-dev --device LLAMA_ARG_DEVICE", "gpu_layers", lambda text: 0 if text == "none" else None),
    Setting("-dev --device LLAMA_ARG_DEVICE", "backend", _backend),
    Setting("--n-cpu-moe -ncmoe LLAMA_ARG_N_CPU_MOE", "cpu_moe_layers"),
    switch("--cpu-moe -cmoe", "cpu_moe_layers", _ALL_LAYERS),
    Setting("-ctk --cache-type-k LLAMA_ARG_CACHE_TYPE_K", "key_type", name),
    Setting("-ctv --cache-type-v LLAMA_ARG_CACHE_TYPE_V", "value_type", name),
    Setting("-t --threads LLAMA_ARG_THREADS", "threads"),
    Setting("-np --parallel LLAMA_ARG_N_PARALLEL", "slots"),
    switch("--kv-unified -kvu", "shared_kv_pool"),
    switch("--no-kv-unified -no-kvu", "shared_kv_pool", False),
    Setting("--kv-unified-per-slot LLAMA_ARG_KV_UNIFIED_PER_SLOT", "context_per_slot", _limit),
    Setting("--sleep-idle-seconds", "sleeps_when_idle", lambda text: bool(whole(text))),
    Setting("--sleep-idle-seconds", "keep_alive_s", seconds),
    Setting("--models-max LLAMA_ARG_MODELS_MAX", "loaded_models_limit", _limit),
    switch("-md --model-draft --spec-draft-model", "speculative"),
    Setting("--spec-type", "speculative", lambda text: text != "none" or None),
    switch("--no-cache-prompt", "prefix_caching", False),
    Setting("-b --batch-size LLAMA_ARG_BATCH", "step_tokens"),
    switch("--no-kv-offload -nkvo", "kv_in_ram"),
    switch("GGML_CUDA_ENABLE_UNIFIED_MEMORY", "unified_memory"),
    Setting("--lazy-mode -lzm", "lazy_weights", lambda text: text != "off"),
    Setting("-c --ctx-size LLAMA_ARG_CTX_SIZE", "pool_tokens", _limit),
    Setting("-fa --flash-attn LLAMA_ARG_FLASH_ATTN"),
    Setting("-ub --ubatch-size LLAMA_ARG_UBATCH"),
    Setting("-tb --threads-batch"),
    Setting("--cache-ram -cram LLAMA_ARG_CACHE_RAM"),
    Setting("--cache-reuse LLAMA_ARG_CACHE_REUSE"),
    Setting("--spec-draft-n-max --draft-max LLAMA_ARG_SPEC_DRAFT_N_MAX"),
    Setting("--main-gpu -mg LLAMA_ARG_MAIN_GPU"),
    Setting("--numa LLAMA_ARG_NUMA"),
    Setting("--load-mode -lm"),
    Setting("--fit -fit"),
    switch("-ot --override-tensor LLAMA_ARG_OVERRIDE_TENSOR"),
    switch("--no-cont-batching -nocb"),
    switch("--swa-full"),
    switch("--no-mmap"),
    switch("--mlock"),
)

VLLM = (
    Setting("--tensor-parallel-size -tp", "tensor_parallel"),
    Setting("--pipeline-parallel-size -pp", "pipeline_parallel"),
    Setting("--data-parallel-size -dp", "data_parallel"),
    Setting("--cpu-offload-gb", "cpu_offload_bytes", gibibytes),
    Setting("--quantization -q", "quantisation", name),
    Setting("--kv-cache-dtype", "key_type", name),
    Setting("--kv-cache-dtype", "value_type", name),
    Setting("--max-num-seqs", "slots"),
    switch("--enforce-eager", "eager"),
    switch("--speculative-config -sc --speculative-model", "speculative"),
    switch("--no-enable-prefix-caching", "prefix_caching", False),
    Setting("--max-num-batched-tokens", "step_tokens"),
    switch("--enable-lora", "lora_slots", 1),  # the default of the next flag
    Setting("--max-loras", "lora_slots"),
    Setting("VLLM_ROCM_USE_AITER", "rocm_aiter", is_on),
    Setting("--max-model-len"),
    Setting("--gpu-memory-utilization"),
    Setting("--dtype"),
    Setting("--block-size"),
    Setting("--attention-backend VLLM_ATTENTION_BACKEND"),
    Setting("--long-prefill-token-threshold"),
    switch("--enable-expert-parallel -ep"),
    switch("--no-enable-chunked-prefill"),
    switch("--no-async-scheduling"),
)

SGLANG = (
    Setting("--tp-size --tp --tensor-parallel-size", "tensor_parallel"),
    Setting("--pp-size --pp --pipeline-parallel-size", "pipeline_parallel"),
    Setting("--dp-size --dp --data-parallel-size", "data_parallel"),
    Setting("--cpu-offload-gb", "cpu_offload_bytes", gibibytes),
    Setting("--quantization", "quantisation", name),
    Setting("--kv-cache-dtype", "key_type", name),
    Setting("--kv-cache-dtype", "value_type", name),
    Setting("--max-running-requests", "slots"),
    switch("--disable-cuda-graph --disable-decode-cuda-graph", "eager"),
    Setting("--speculative-algorithm", "speculative", bool),
    switch("--disable-radix-cache", "prefix_caching", False),
    Setting("--chunked-prefill-size", "step_tokens"),
    Setting("--max-loras-per-batch", "lora_slots"),
    Setting("--context-length"),
    Setting("--mem-fraction-static"),
    Setting("--max-total-tokens"),
    Setting("--dtype"),
    Setting("--attention-backend"),
    Setting("--cuda-graph-max-bs"),
    Setting("--schedule-conservativeness"),
    switch("--enable-dp-attention"),
    switch("--enable-mixed-chunk"),
)

# A runner inherits the server's environment. Older ones are given the flags too.
OLLAMA_RUNNER = (
    Setting("OLLAMA_KV_CACHE_TYPE --kv-cache-type", "key_type", name),
    Setting("OLLAMA_KV_CACHE_TYPE --kv-cache-type", "value_type", name),
    Setting("OLLAMA_NUM_PARALLEL --parallel", "slots", _limit),
    Setting("--threads", "threads"),
)
OLLAMA = (
    *OLLAMA_RUNNER,
    Setting("OLLAMA_KEEP_ALIVE", "keep_alive_s", seconds),
    Setting("OLLAMA_MAX_LOADED_MODELS", "loaded_models_limit", _limit),
    Setting("OLLAMA_FLASH_ATTENTION"),
    Setting("OLLAMA_CONTEXT_LENGTH"),
    Setting("OLLAMA_SCHED_SPREAD"),
    Setting("OLLAMA_VULKAN"),
)
