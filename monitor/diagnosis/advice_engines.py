"""What to change, in each engine's own settings. `bench/advised_flags.py` checks that they exist."""

from collections.abc import Mapping

from phasetop.collectors.readings.records import replace
from phasetop.monitor.diagnosis.advice import (
    DRIVER_SPILL,
    FEWER_BYTES,
    MOVE_CHANGING_TEXT,
    STOP_THE_RIVAL,
    Advice,
)

_MAY_BE_MEANT = " It may be there to avoid a crash or to save memory."
_NO_THINKING = Advice(
    "turn it off",
    """Start it with --default-chat-template-kwargs '{{"enable_thinking": false}}'. The key depends on the model.""",
)
_REMOVE_OFFLOAD = Advice(
    "remove --cpu-offload-gb",
    "Remove --cpu-offload-gb. If the model then does not fit, use a smaller quant or --tensor-parallel-size 2.",
)
_PIPELINE = Advice(
    "split by layers",
    "Use one GPU if the model fits, or --pipeline-parallel-size {gpus} in place of --tensor-parallel-size.",
)

_VLLM = {
    "queueing": Advice("raise --max-num-seqs", "Start it with --max-num-seqs {slots}."),
    "held_in_queue.lora": Advice(
        "raise --max-loras", "Start it with --max-loras {adapters}, or as many as are in use."
    ),
    "cache_defeated.evicted": Advice(
        "enlarge the pool", "The prompt did not change. Double the pool that holds the cache with --kv-cache-dtype fp8."
    ),
    "kv_exhausted": Advice(
        "--kv-cache-dtype fp8",
        "Double the pool with --kv-cache-dtype fp8, or admit fewer with --max-num-seqs {slots}. "
        "If you set --gpu-memory-utilization low, raise it.",
    ),
    "prefill_stalls_decode": Advice(
        "cap its chunks",
        "Start it with --long-prefill-token-threshold {chunk}.",
        since=(0, 8),
        older=Advice("chunk prefill", "Start it with --enable-chunked-prefill --max-num-batched-tokens {chunk}."),
    ),
    "cache_defeated": Advice(
        "keep the start fixed",
        MOVE_CHANGING_TEXT,
        since=(0, 8),
        older=Advice("keep the start fixed", "Start it with --enable-prefix-caching. " + MOVE_CHANGING_TEXT),
    ),
    "cache_defeated.off": Advice("turn it on", "Remove --no-enable-prefix-caching."),
    "cpu_offload.by_flag": _REMOVE_OFFLOAD,
    "eager_mode": Advice("remove --enforce-eager", "Remove --enforce-eager." + _MAY_BE_MEANT),
    "thread_count": Advice("bind {threads} threads", "List {threads} cores in VLLM_CPU_OMP_THREADS_BIND, as in 0-3."),
    "slow_gpu_link": _PIPELINE,
    "slow_kernels": Advice("try another backend", "Upgrade, or try another --attention-backend.", since=(0, 13)),
    "slow_kernels.aiter": Advice("VLLM_ROCM_USE_AITER=1", "Set VLLM_ROCM_USE_AITER=1 in the server's environment."),
    "speculation_not_paying": Advice(
        "draft less", "Lower num_speculative_tokens in --speculative-config, or remove the flag.", since=(0, 9)
    ),
    "paging": Advice(
        "free some RAM", "Close other programs. Where the GPU shares the RAM, lower --gpu-memory-utilization."
    ),
    "hidden_thinking": Advice(_NO_THINKING.short, _NO_THINKING.fix, since=(0, 14)),
    "long_context": Advice("trim the history", "Shorten the history, or start it with --kv-cache-dtype fp8."),
    "at_ceiling": Advice(
        "try a smaller quant", FEWER_BYTES + " Or speculate, with --speculative-config.", since=(0, 9)
    ),
}

_SGLANG = {
    "queueing": Advice("raise its limit", "Start it with --max-running-requests {slots}."),
    "queueing.capped": Advice(
        "give it more memory",
        "A higher --max-running-requests would be capped too. Raise --mem-fraction-static, and for a hybrid model "
        "--max-mamba-cache-size.",
    ),
    "held_in_queue.lora": Advice("allow more adapters", "Start it with --max-loras-per-batch {adapters}."),
    "kv_exhausted.reserved": Advice(
        "lower max_tokens",
        "In the clients, lower max_tokens to what a reply needs. Or start it with --schedule-conservativeness 0.3, "
        "which reserves less and may preempt.",
    ),
    "eager_mode.large_batch": Advice(
        "capture larger graphs",
        "Start it with --cuda-graph-max-bs-decode {batch}. The graphs take some memory from the KV pool.",
        since=(1, 0),
        older=Advice("capture larger graphs", "Start it with --cuda-graph-max-bs {batch}."),
    ),
    "kv_exhausted": Advice(
        "use 8-bit KV",
        "Double the pool with --kv-cache-dtype fp8_e4m3, or raise --mem-fraction-static. "
        "--schedule-conservativeness 1.3 admits fewer.",
    ),
    "prefill_stalls_decode": Advice(
        "interleave decode",
        "Start it with --prefill-decode-interval 8 --chunked-prefill-size {chunk}.",
        since=(1, 0),
        older=Advice("mix the chunks", "Start it with --enable-mixed-chunk --chunked-prefill-size {chunk}."),
    ),
    "cache_defeated": Advice("keep the start fixed", MOVE_CHANGING_TEXT + " Under load, try --schedule-policy lpm."),
    "cache_defeated.off": Advice("turn it on", "Remove --disable-radix-cache."),
    "cpu_offload.by_flag": _REMOVE_OFFLOAD,
    "eager_mode": Advice(
        "turn them on",
        "Remove --disable-decode-cuda-graph." + _MAY_BE_MEANT,
        since=(1, 0),
        older=Advice("turn them on", "Remove --disable-cuda-graph." + _MAY_BE_MEANT),
    ),
    "slow_gpu_link": _PIPELINE,
    "slow_kernels": Advice("try another backend", "Upgrade, or try another --attention-backend."),
    "speculation_not_paying": Advice("draft less", "Lower --speculative-num-steps, or remove --speculative-algorithm."),
    "uneven_replicas": Advice("route by load", "Start it with --load-balance-method total_tokens.", since=(1, 0)),
    "paging": Advice(
        "free some RAM", "Close other programs. Where the GPU shares the RAM, lower --mem-fraction-static."
    ),
    "hidden_thinking": Advice(_NO_THINKING.short, _NO_THINKING.fix, since=(1, 0)),
    "long_context": Advice("trim the history", "Shorten the history, or start it with --kv-cache-dtype fp8_e4m3."),
    "at_ceiling": Advice("try a smaller quant", FEWER_BYTES + " Or speculate, with --speculative-algorithm."),
}

_SMALL_KV = "-ctk q8_0 -ctv q8_0"
_LLAMACPP = {
    "queueing": Advice(
        "raise -np to {slots}",
        "Start it with -np {slots}. Each slot then gets only its share of -c, so raise that too if it fits.",
    ),
    "kv_exhausted": Advice(
        "raise -c", f"Raise -c, with {_SMALL_KV} if memory is short, or admit fewer with -np {{slots}}."
    ),
    "prefill_stalls_decode": Advice("use -b {chunk}", "Start it with -b {chunk}."),
    "cache_defeated": Advice(
        "keep the start fixed",
        MOVE_CHANGING_TEXT + " If nothing changes, raise --cache-ram; a sliding-window model also needs --swa-full.",
        since=(9222,),
    ),
    "cache_defeated.off": Advice("turn it on", "Remove --no-cache-prompt."),
    "cache_defeated.evicted": Advice(
        "-np {slots}, or --cache-ram",
        "The prompt did not change. Give each chat a slot with -np {slots}, or keep idle chats in RAM with a larger "
        "--cache-ram (MiB).",
        since=(9222,),
        older=Advice("use -np {slots}", "The prompt did not change. Give each chat a slot with -np {slots}."),
    ),
    "cache_defeated.not_cached": Advice(
        "turn the cache on",
        'The prompt did not change. Remove "cache_prompt": false from the request. A sliding-window model needs '
        "--swa-full.",
    ),
    "prompt_truncated": Advice("raise -c", "Start it with a -c that gives each slot {context} tokens or more."),
    "gpu_unused": Advice(
        "check the build", "Run llama-server --list-devices. If the GPU is not listed, install the build for it."
    ),
    "gpu_unused.by_flag": Advice("use -ngl 999", "Start it with -ngl 999, and without --device none."),
    "cpu_offload": Advice(
        "lower -c",
        f"Make room with -c {{context}} {_SMALL_KV}, or a smaller quant. Then -ngl 999 puts it all on the GPU.",
    ),
    "cpu_offload.by_flag": Advice(
        "use -ngl 999", f"Start it with -ngl 999. If it does not fit, make room with -c {{context}} {_SMALL_KV}."
    ),
    "cpu_offload.experts": Advice("fine if it cannot fit", "Lower --n-cpu-moe until the GPU's memory is nearly full."),
    "cpu_offload.kv": Advice(
        "remove -nkvo", f"Remove --no-kv-offload. If it does not fit, lower -c or add {_SMALL_KV}."
    ),
    "vram_spill": Advice("lower -c", f"Make room with -c {{context}} {_SMALL_KV}. " + DRIVER_SPILL),
    "thread_count": Advice("use -t {threads}", "Start it with -t {threads}."),
    "cpu_contention.threads": Advice(
        "stop or move them", STOP_THE_RIVAL + " If it must stay, leave it room with -t {threads}."
    ),
    "paging": Advice("free some RAM", f"Close other programs, or use a smaller quant, a lower -c, or {_SMALL_KV}."),
    "reloading.idle": Advice("keep it awake", "Remove --sleep-idle-seconds."),
    "reloading.swap": Advice("keep both loaded", "Raise --models-max if both models fit, or use one for every task."),
    "slow_gpu_link": Advice("use -sm layer", "Start it with -sm layer, or with -sm none if the model fits one GPU."),
    "slow_kernels.kv": Advice("use q8_0 for both", f"Start it with {_SMALL_KV}."),
    "speculation_not_paying": Advice(
        "draft less",
        "Try --spec-draft-n-max 2, or no speculation, and compare.",
        since=(9222,),
    ),
    "hidden_thinking": Advice(
        "--reasoning off", "Start it with --reasoning off, or cap it with --reasoning-budget 256.", since=(9222,)
    ),
    "long_context": Advice(
        "trim the history", f"Shorten the history, or start it with -fa on {_SMALL_KV}.", since=(9222,)
    ),
    "at_ceiling": Advice("try a smaller quant", FEWER_BYTES + " Or speculate, with --spec-type.", since=(9222,)),
}

# ik_llama.cpp has only these of llama-server's settings.
_IK_LLAMA = {
    key: replace(_LLAMACPP[key], since=())
    for key in (
        "queueing kv_exhausted prefill_stalls_decode cache_defeated.evicted prompt_truncated gpu_unused.by_flag "
        "cpu_offload cpu_offload.by_flag cpu_offload.experts cpu_offload.kv vram_spill thread_count "
        "cpu_contention.threads paging slow_gpu_link slow_kernels.kv hidden_thinking"
    ).split()
}

# llama-swap takes none of these flags itself, and may start any engine.
_IN_THE_CONFIG = "In llama-swap's config, change the model's cmd. If that runs llama-server: "
_LLAMA_SWAP = {
    **{key: Advice("change its cmd", _IN_THE_CONFIG + advice.fix) for key, advice in _IK_LLAMA.items()},
    "reloading.idle": Advice("set its ttl to 0", "In llama-swap's config, set the model's ttl, and globalTTL, to 0."),
    "reloading.swap": Advice(
        "keep both loaded", "If both models fit, put them into one group with swap: false in llama-swap's config."
    ),
}

_IN_THE_SERVICE = " Set them in the service's environment, not the shell's."
_KEEP_ALIVE = "Set OLLAMA_KEEP_ALIVE=-1 in the service's environment, and remove any keep_alive from the requests."
_OLLAMA_KV = "OLLAMA_FLASH_ATTENTION=1 OLLAMA_KV_CACHE_TYPE=q8_0"
_OLLAMA_ROOM = f"Make room with OLLAMA_CONTEXT_LENGTH={{context}} OLLAMA_NUM_PARALLEL=1 {_OLLAMA_KV}." + _IN_THE_SERVICE
_OLLAMA = {
    "queueing": Advice(
        "OLLAMA_NUM_PARALLEL={slots}",
        "Set OLLAMA_NUM_PARALLEL={slots} in the service's environment. It multiplies the KV memory, and some vision "
        "and hybrid models ignore it; those need another engine.",
    ),
    "kv_exhausted": Advice("raise the context", f"Raise OLLAMA_CONTEXT_LENGTH, with {_OLLAMA_KV}." + _IN_THE_SERVICE),
    "prefill_stalls_decode": Advice("num_batch {chunk}", "Put PARAMETER num_batch {chunk} in the Modelfile."),
    "cache_defeated": Advice(
        "keep the start fixed", MOVE_CHANGING_TEXT + " A chat that outgrows num_ctx loses its start too, so raise that."
    ),
    "gpu_unused": Advice(
        "restart Ollama",
        "Restart Ollama, and read what its log says of the GPU. After a suspend, first run rmmod nvidia_uvm && "
        "modprobe nvidia_uvm. An unsupported AMD card needs HSA_OVERRIDE_GFX_VERSION. On a Mac, run it outside Docker.",
    ),
    "gpu_unused.by_flag": Advice("unset num_gpu", "Remove num_gpu 0 from the Modelfile and from the client's options."),
    "cpu_offload": Advice("lower num_ctx", _OLLAMA_ROOM + " A client's own num_ctx overrides the first."),
    "vram_spill": Advice("lower num_ctx", _OLLAMA_ROOM + " " + DRIVER_SPILL),
    "thread_count": Advice("num_thread {threads}", "Put PARAMETER num_thread {threads} in the Modelfile."),
    "reloading": Advice(
        "keep it loaded",
        _KEEP_ALIVE + " Make every client send the same num_batch, num_gpu, num_thread and use_mmap.",
    ),
    "reloading.settings": Advice("match num_ctx", "Make every client send the same num_ctx."),
    "reloading.idle": Advice("OLLAMA_KEEP_ALIVE=-1", _KEEP_ALIVE),
    "cache_defeated.evicted": Advice(
        "OLLAMA_NUM_PARALLEL={slots}",
        "The prompt did not change. Give each chat a slot: OLLAMA_NUM_PARALLEL={slots} in the service's environment.",
    ),
    "prompt_truncated": Advice(
        "num_ctx {context}",
        "Set OLLAMA_CONTEXT_LENGTH={context} in the service's environment. A num_ctx in the request or the Modelfile "
        "overrides it, so raise that too.",
    ),
    "reloading.swap": Advice(
        "keep both loaded", "Raise OLLAMA_MAX_LOADED_MODELS if both models fit, or use one for every task."
    ),
    "hidden_thinking": Advice(
        "turn it off", 'Send "think": false at the top level of the request, not in its options.'
    ),
    "long_context": Advice("trim the history", f"Shorten the history, or use {_OLLAMA_KV}." + _IN_THE_SERVICE),
}

_LMDEPLOY = {
    "queueing": Advice("raise its limit", "Start it with --max-batch-size {slots}."),
    "kv_exhausted": Advice(
        "--quant-policy 8", "Double the pool with --quant-policy 8, or raise --cache-max-entry-count."
    ),
    "prefill_stalls_decode": Advice("cap its chunks", "Start it with --max-prefill-token-num {chunk}."),
    "cache_defeated": Advice("keep the start fixed", "Start it with --enable-prefix-caching. " + MOVE_CHANGING_TEXT),
    "eager_mode": Advice("remove --eager-mode", "Remove --eager-mode." + _MAY_BE_MEANT),
    "long_context": Advice("trim the history", "Shorten the history, or start it with --quant-policy 8."),
}

_TGI = {
    "queueing": Advice("raise its limit", "Raise or remove --max-batch-size, and raise --max-batch-total-tokens."),
    "prefill_stalls_decode": Advice("cap its chunks", "Lower --max-batch-prefill-tokens."),
}

_TRTLLM = {
    "queueing": Advice("raise its limit", "Start it with --max_batch_size {slots}."),
    "kv_exhausted": Advice(
        "enlarge the pool", "Raise --kv_cache_free_gpu_memory_fraction, or admit fewer with --max_batch_size {slots}."
    ),
}

_MLX_LM = {
    "queueing": Advice(
        "raise its limit",
        "Start it with --decode-concurrency {slots}. With --draft-model or a seed, it runs one at a time.",
    ),
    "prefill_stalls_decode": Advice("cap its chunks", "Start it with --prefill-step-size {chunk}."),
    "cache_defeated.evicted": Advice("enlarge the cache", "The prompt did not change. Raise --prompt-cache-size."),
}

_TRANSFORMERS = {"queueing": Advice("--continuous-batching", "Start it with --continuous-batching.")}

# By the name of the server's row in the table of servers.
BY_SERVER: Mapping[str, Mapping[str, Advice]] = {
    "vllm": _VLLM,
    "sglang": _SGLANG,
    "llamacpp": _LLAMACPP,
    "ik_llama": _IK_LLAMA,
    "llama-swap": _LLAMA_SWAP,
    "ollama": _OLLAMA,
    "mlx-lm": _MLX_LM,
    "transformers": _TRANSFORMERS,
    "lmdeploy": _LMDEPLOY,
    "tgi": _TGI,
    "trtllm": _TRTLLM,
}
