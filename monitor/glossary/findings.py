"""The glossary's findings. Each id is that of a rule."""

from phasetop.monitor.glossary.term import Term

FINDINGS = (
    Term(
        "hung",
        "Hung",
        "The server answers its health checks, but its running requests make no progress.",
        "Token counts and KV use stand still: for 12 s if the hardware rests, for 25 s if it cannot be seen, and for "
        "minutes if a long prompt could be the reason.",
        "Only a restart. Keep the log first.",
    ),
    Term(
        "gpu_unused",
        "GPU not in use",
        "There is a GPU, and the model runs on the CPU all the same.",
        "The server keeps CPU cores busy and holds next to nothing on the GPU. The driver's figures count for more "
        "than the engine's claim.",
        "A build without GPU support, a container without the device, or a driver lost in a suspend.",
    ),
    Term(
        "gpu_shared",
        "GPU shared",
        "Another program takes the GPU's time or its memory.",
        "A process outside the server's family is on the GPU, and either the model no longer fits or the GPU is busy "
        "while the server is idle. An idle neighbour is not blamed.",
        "Stop or move the other program, then load the model again.",
    ),
    Term(
        "cpu_offload",
        "CPU offload",
        "Part of the model is in RAM, which is many times slower than the GPU's memory. A few layers there can halve "
        "the speed.",
        "From the engine's own placement, its flags, or the memory that it holds. The gain is the healthy speed with "
        "everything on the GPU. Experts kept in RAM on purpose are only a note.",
        "Usually it is the context, times the slots, that does not fit. Lower it, or use a smaller KV type or quant.",
    ),
    Term(
        "vram_spill",
        "VRAM spill",
        "The driver has moved part of the model to system RAM, while the engine believes that it is all on the GPU.",
        "A card with its own memory uses a GiB or more of system RAM, or is full and busy in decode with its memory "
        "nearly idle. A warning needs a measured loss of speed.",
        "A smaller context or quant, or a driver setting that forbids the fallback.",
    ),
    Term(
        "paging",
        "Paging",
        "The machine is short of RAM, and the model is read from swap or from its file again and again.",
        "The server takes major page faults while it works, and pages come back from disk. Loading a model does not "
        "count, nor does swap that is only occupied.",
        "A smaller model or context, and fewer other programs.",
    ),
    Term(
        "throttled",
        "Throttled",
        "Heat or a power limit holds the clock down, and it costs speed.",
        "The driver gives a lasting reason, and the clock has fallen. A warning needs a measured loss of speed, or "
        "heat that takes 30% of the clock.",
        "Airflow, fans, the power limit, and the mains adapter.",
    ),
    Term(
        "clocks_stuck",
        "Clocks stuck low",
        "The GPU works hard on a fraction of its clock, cool, and with no reason given.",
        "At 80% use or more it stays under 35% of its top clock, and well under its power limit.",
        "A reset of the clocks. A DGX Spark may need to be unplugged.",
    ),
    Term(
        "thread_count",
        "Thread count",
        "On a CPU every step waits for its slowest thread, so more threads than cores is far slower. Very few threads "
        "leave speed unused.",
        "The threads exceed the cores that affinity and the CPU quota allow, and are measured to wait for a core or "
        "to hit the quota.",
        "As many threads as there are physical cores that the server may use.",
        ("threads",),
    ),
    Term(
        "cpu_contention",
        "CPU contention",
        "Other programs take the cores that the server needs.",
        "The server's threads wait for a core a fifth of the time or more, while other programs keep at least 0.4 "
        "cores busy.",
        "Stop the other program, move it to other cores, or give the server fewer threads.",
        ("cpu hog",),
    ),
    Term(
        "reloading",
        "Reloading",
        "The server keeps loading a model that it had already loaded, and requests wait for that.",
        "Two such loads within half an hour. A first load, a restart of the server and a load by our own probe do not "
        "count.",
        "The keep-alive time, models that evict each other, and clients that ask for different context sizes.",
        ("cold start", "reload"),
    ),
    Term(
        "slow_gpu_link",
        "Slow GPU link",
        "GPUs that share every layer exchange data all the time, and a narrow link holds them up, most of all in "
        "prefill.",
        "Tensor parallelism over a link of 8 GB/s or less, read under load, with slow prefill or decode. NVLink is "
        "not read.",
        "One GPU if the model fits, a split by layers, or a wider slot.",
        ("pcie",),
    ),
    Term(
        "eager_mode",
        "Eager mode",
        "Without CUDA graphs the CPU launches each kernel by itself, and the GPU waits between them.",
        "The server's flags turn graphs off. A warning also needs an underused GPU and a speed well under the healthy "
        "band.",
        "Remove the flag, unless it is there to avoid a crash or to save memory.",
        ("cuda graphs",),
    ),
    Term(
        "speculation_not_paying",
        "Speculation does not pay",
        "Drafting costs more time than the accepted tokens save.",
        "The speed is under the least that a healthy server reaches with no drafts. Drafts that yield under 1.15 "
        "tokens a step are a note.",
        "Fewer draft tokens, or none. Only a run with it off settles the matter.",
    ),
    Term(
        "slow_kernels",
        "Slow kernels",
        "The build, the backend or the KV types put decode on a slow path.",
        "The speed is well under the healthy band, and nothing else explains it. A warning needs a known slow "
        "pattern, such as unlike types for keys and values.",
        "Matching KV types, and the current build for the hardware.",
    ),
    Term(
        "uneven_replicas",
        "Uneven replicas",
        "One replica has a queue while another has room, or one is slower at the same work.",
        "The same replica queues for 5 s while another runs half as many or fewer. Replicas with separate prefill and "
        "decode roles are not compared.",
        "The router's policy. Routing by load costs some cache hits.",
        ("replicas",),
    ),
    Term(
        "kv_exhausted",
        "KV pool exhausted",
        "The running requests fill the KV pool, so others wait or are preempted. More slots would make it worse.",
        "Preemptions rise with the pool over 80% full, or a queue lasts while the pool has no room for another "
        "request. A full pool alone is no fault.",
        "An 8-bit KV type, more memory for the pool, or fewer requests at once.",
    ),
    Term(
        "cache_defeated",
        "Prefix cache defeated",
        "Something changes early in each prompt, such as a clock, so every turn computes the whole history again.",
        "Prompts grow turn by turn while their cached part does not, or prompts of one length stop hitting the cache. "
        "Only sizes are seen, never text. Misses alone prove nothing.",
        "Put whatever changes at the end of the prompt, and leave the server's cache on.",
    ),
    Term(
        "queueing",
        "Queueing",
        "Every slot is taken and requests wait, though the KV pool could hold more.",
        "A queue stands for 3 s with the batch at its limit. The wait is the engine's own figure, or the queue's "
        "length over the rate at which requests start.",
        "More slots, or another replica. If decode is slow for some other reason, mend that first.",
    ),
    Term(
        "prefill_stalls_decode",
        "Prefill stalls decode",
        "While one long prompt is read, everyone else's stream stutters or stops.",
        "From the gaps between tokens that the engine times. A warning needs gaps ten times the usual or more, and 2 "
        "s lost to one long prompt.",
        "Smaller chunks of prompt in each step. The long prompt then takes a little longer.",
        ("stall", "stutter"),
    ),
    Term(
        "prefill_bound",
        "Prefill-bound",
        "Most of the time goes to reading prompts. Nothing is broken, and faster decode would not help.",
        "Prefill takes 60% of the busy time, and a second or more for a mean prompt. It is a warning only if a queue "
        "lasts behind it.",
        "Shorter prompts, a shared start that can be cached, or more FLOPs.",
    ),
    Term(
        "hidden_thinking",
        "Hidden thinking",
        "The model reasons before it answers, and many clients hide those tokens, so it seems slow to start.",
        "A probe times the first token and the first token of the answer. The gap must be a second or more, and "
        "longer than the TTFT, or the reply must end while it still reasons.",
        "Turning reasoning off or capping it. That is a trade against quality, and no fault.",
        ("thinking", "reasoning"),
    ),
    Term(
        "long_context",
        "Long context",
        "Every step reads the KV cache of the whole history, so decode slows as a conversation grows.",
        "Requests hold 8,192 tokens or more, and KV is a quarter or more of a step's bytes.",
        "A shorter history, or a smaller KV type.",
    ),
    Term(
        "slower_than_before",
        "Slower than before",
        "Decode has slowed, and no check says why.",
        "A step takes 1.6 times as long as it did at the same batch and context. It is a note until there are five "
        "minutes of baseline, and where the context in use is not reported.",
        "Something that phasetop cannot see. Look at what was not checked.",
    ),
    Term(
        "at_ceiling",
        "At the ceiling",
        "Good news: one stream decodes about as fast as this memory allows. Nothing is broken.",
        "A single stream, with no speculation and no queue, is inside the healthy band for its hardware.",
        "Only fewer bytes for each token, from a smaller quant or a mixture-of-experts model, or speculation.",
    ),
)
