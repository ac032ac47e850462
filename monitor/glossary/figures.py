"""The glossary's figures, and the usual mix-ups between them."""

from phasetop.monitor.glossary.term import Term

FIGURES = (
    Term(
        "prefill",
        "Prefill",
        "The first phase of an answer: the model reads the prompt, many tokens to a step. It is bound by arithmetic, "
        "and sets the time to first token.",
        "Prompt tokens really computed, per second of wall time. Cached tokens do not count. A prompt that the engine "
        "reports whole is spread back over the time that it took.",
        "Shorter prompts, cache hits and more FLOPs. A smaller quant does little for it.",
        ("prefill_tokens_per_s", "prompt processing", "pp"),
    ),
    Term(
        "decode",
        "Decode",
        "The second phase: the model writes one token for each request in every step. Each step reads the active "
        "weights and the KV cache, so it is bound by memory bandwidth.",
        "Output tokens of all requests, per second of wall time, counted as they are made. It is 0 as soon as the "
        "server is idle.",
        "Fewer bytes in a step, faster memory, and speculation. A larger batch raises the total, though not the speed "
        "of one stream.",
        ("decode_tokens_per_s", "tok/s", "tokens per second", "throughput", "generation", "tg"),
    ),
    Term(
        "prefill_share",
        "Prefill share",
        "The share of the engine's busy time that goes to prefill. It says which phase is worth speeding up.",
        "From the engine's own timers where it has them. Elsewhere it is the busy time that plain decode steps do not "
        "explain, and is marked ~.",
        "Long prompts, short answers and cache misses raise it.",
        ("phase", "phases", "phase split"),
    ),
    Term(
        "ttft",
        "Time to first token (TTFT)",
        "How long a request waits, from its arrival to its first token: the queue and then prefill.",
        "The exact mean over the window. Where the engine times only prefill, the mean wait in the queue is added and "
        "the figure is marked ~. The network is not included.",
        "The queue, the prompt's length, cache hits, and a model that must first be loaded.",
        ("ttft_mean_s", "first token", "latency"),
    ),
    Term(
        "itl",
        "Inter-token latency (ITL)",
        "The time between two tokens of one answer. Its inverse is the speed that one user sees.",
        "Time spent decoding over tokens made, leaving out each request's first. It is per token, also when "
        "speculation makes several in a step.",
        "The bytes in a step, the size of the batch, and other people's prompts that share the steps.",
        ("itl_mean_s", "tpot", "time per output token"),
    ),
    Term(
        "percentiles",
        "Percentiles",
        "p95 is the time that 95 of 100 samples stay under. It shows the bad cases that a mean hides.",
        "Engines only count samples into buckets, so phasetop shows the bucket that holds the percentile, as a range, "
        "with the number of samples.",
        "Queues move the tail of TTFT, and prefill stalls that of ITL. With few samples a percentile says little.",
        ("p50", "p95", "p99", "histogram"),
    ),
    Term(
        "running",
        "Running and waiting",
        "Running requests are in the batch and share every step. Waiting ones have arrived and not started, or were "
        "preempted.",
        "The engine's own gauges at the last poll, summed over its replicas.",
        "The load, the limit on slots, and the room in the KV pool.",
        ("waiting", "queue", "batch", "slots", "concurrency"),
    ),
    Term(
        "kv",
        "KV cache occupancy",
        "The KV cache keeps the keys and values of every token in a running request. Occupancy is the share of its "
        "pool that those requests hold.",
        "From the engine's gauge or its slots. Blocks kept only for reuse count as free. Of several replicas, the "
        "fullest is shown.",
        "The number of requests and their lengths. A full pool does harm only when requests wait or are preempted.",
        ("kv_occupancy", "kv cache", "kv pool", "occupancy"),
    ),
    Term(
        "cache_hit_rate",
        "Prefix cache hit rate",
        "The share of prompt tokens whose KV was still there from an earlier request, and so cost nothing.",
        "Cached prompt tokens over all prompt tokens in the window.",
        "Only an identical start is reused: one changed token spoils all that follows it. Unrelated prompts rightly "
        "miss.",
        ("cache", "cache hit", "prefix cache", "hit rate"),
    ),
    Term(
        "preemptions",
        "Preemptions",
        "When the KV pool runs out, the engine takes a request out of the batch and later computes it again.",
        "The rise of the engine's counter. Those from before phasetop attached are left out.",
        "The size of the pool against the number and length of requests.",
        ("preemption", "retraction"),
    ),
    Term(
        "steps",
        "Steps",
        "A step is one pass through the model. It reads the weights once, however many requests are in the batch.",
        "The engine's count of passes; failing that, tokens over the size of the batch, marked ~.",
        "The bytes in a step, and the prompts that share it.",
        ("steps_per_s", "forward pass", "iteration"),
    ),
    Term(
        "bandwidth",
        "Memory bandwidth utilisation",
        "How much of the memory's speed the model really uses. It is not the GPU utilisation that nvidia-smi shows, "
        "which only says that some kernel was running.",
        "The bytes that a step reads, active weights and KV, times steps per second, over the device's peak. It is "
        "marked ~ unless a hardware counter measures it.",
        "Idle time and prefill lower it. So do small models, slow kernels, low clocks, and weights in RAM.",
        ("bandwidth_utilisation", "bandwidth_bytes_per_s", "mbu", "utilisation", "utilization"),
    ),
    Term(
        "ceiling",
        "The ceiling",
        "The fastest that one stream could decode if reading memory were the only cost. No setting passes it, except "
        "speculation.",
        "The device's peak bandwidth over the bytes in a step. The healthy band is the range that published runs on "
        "such hardware reach.",
        "The quant, the active parameters, the context in use, and the device.",
        ("roofline", "healthy band", "speed limit"),
    ),
    Term(
        "throttling",
        "Throttling",
        "A device lowers its clock to stay within its limits of heat and power.",
        "The reasons that the driver gives, believed only while the device is at work and they last, with the share "
        "of the clock that was lost.",
        "Cooling, the power limit, and running on a battery. A card at full load normally sits at its power cap.",
        ("throttle", "thermal", "temperature", "power", "clock"),
    ),
    Term(
        "speculation",
        "Speculation",
        "Something cheap drafts several tokens, and the model checks them all in one step.",
        "Tokens made for one request in a step, and accepted drafts over all drafts.",
        "How predictable the text is. The acceptance rate alone does not say whether it pays.",
        ("speculative decoding", "draft", "acceptance", "tokens_per_step"),
    ),
    Term(
        "gpu",
        "GPU use and memory",
        "GPU use is the share of time in which some kernel ran. It is near 100% for one slow stream and for a full "
        "batch alike, so it says little about speed.",
        "Both are the driver's figures. The memory in use holds the weights, the KV pool and working buffers.",
        "vLLM and SGLang reserve most of the memory at their start, so a full card is normal. KV occupancy says how "
        "much of that is in use.",
        ("vram", "gpu memory", "gpu utilisation", "gpu utilization"),
    ),
    Term(
        "verdict",
        "The verdict",
        "The top line: the worst finding, or else that nothing is wrong, that no fault was found, or that the server "
        "is idle.",
        "A warning needs a measured symptom and a cause. Nothing is wrong means that the speed is in the healthy "
        "band. No fault found means that the checks passed, with no band to compare.",
        "More can be checked on the server's own machine, under load, and with a probe.",
        ("diagnosis", "findings", "doctor"),
    ),
    Term(
        "estimates",
        "Estimated and missing figures",
        "A figure with ~ is an estimate. A dash is a figure that is missing, which is never the same as 0.",
        "Each engine's reader says what it exposes. In JSON the estimates are listed under estimated, and each null "
        "has its reason under missing.",
        "The engine's version and flags, running phasetop on the server's machine, and giving --model or --device.",
        ("~", "estimated", "missing", "dash"),
    ),
    Term(
        "requests",
        "Single requests",
        "Each request's client, wait, prefill and decode. They also fill in the figures that an engine lacks.",
        "For a server on this Linux machine, from the kernel's count of the segments on each connection: a stream "
        "sends one for each token. No text is read, so these are estimates.",
        "A reply that does not stream shows only its length in time. The proxy gives exact figures.",
        ("sockets", "waterfall", "finished"),
    ),
    Term(
        "proxy",
        "The proxy",
        "A port of phasetop's that passes each request on to the server, unchanged, and times it.",
        "From the replies' own counts and timings. Prompts are compared by keyed hashes that stay in memory.",
        "Only the clients that are pointed at it are seen. Start it with --proxy PORT.",
        ("relay",),
    ),
    Term(
        "capacity",
        "Capacity and saturation",
        "Capacity is the highest load that met a target. Saturation is the load beyond which requests only wait, or "
        "only slow each other.",
        "A report finds the levels of concurrency that a load held, and judges each against --slo.",
        "The slots, the KV pool and the length of the prompts.",
        ("slo", "saturation"),
    ),
    Term(
        "probe",
        "The probe",
        "Calibrated prompts that phasetop sends when you ask, to time prefill and decode from the client's side.",
        "Each prompt starts with fresh text, so that the cache cannot answer it. Several runs are made and the median "
        "is given.",
        "Other users on the server, and the network between you and it.",
        ("benchmark",),
    ),
)

MIX_UPS = (
    Term(
        "ttft_or_speed",
        "TTFT is not tok/s",
        "A server can be slow to start and then fast, or quick to start and then slow. The two have different causes.",
        "TTFT ends at the first token, and decode speed starts there. Tokens over the whole time of a request mixes "
        "the two.",
        "For TTFT look at the queue, the prompt and the cache. For tok/s look at the bytes in a step.",
        ("ttft vs tok/s",),
    ),
    Term(
        "total_or_each",
        "Total and per-user speed",
        "Ten users at 40 tok/s each make 400 tok/s in total. Servers are usually quoted by the total, but a user "
        "feels only their own.",
        "The decode figure is the total. The speed of each is 1 over the mean ITL.",
        "A larger batch raises the total and slowly lowers the speed of each.",
        ("per user", "per-user speed", "total speed", "each"),
    ),
    Term(
        "active_parameters",
        "Total and active parameters",
        "A mixture-of-experts model stores all its experts and reads only a few for each token. The total sets the "
        "memory needed, and the active part sets the speed.",
        "From the model's own tensors: the dense weights, and the experts that a step is routed to.",
        "A batch touches more experts than one stream does, so its bytes are given as an upper bound.",
        ("moe", "mixture of experts", "parameters", "experts"),
    ),
    Term(
        "context",
        "Context limit and context in use",
        "The limit is the most that a request may hold. The context in use is what it holds now.",
        "The limit is the server's setting. The context in use comes from the KV pool or the slots, and only it is "
        "counted in a step's bytes.",
        "A high limit costs memory in engines that reserve it, and can push layers off the GPU. Only the context in "
        "use slows a step.",
        ("context limit", "context length", "num_ctx", "context window"),
    ),
    Term(
        "precision",
        "Weight and KV precision",
        "The weights and the KV cache are stored separately, each in its own precision. A 4-bit model usually still "
        "has a 16-bit cache.",
        "Weight bytes come from the model's file, and the KV type from the server's flags. --quant and --kv-type "
        "override them.",
        "Smaller weights speed up every step. A smaller KV type helps at long context, and fits more requests.",
        ("quant", "quantisation", "quantization", "kv type", "kv precision", "weight precision"),
    ),
    Term(
        "gb_or_gib",
        "GB and GiB",
        "A GB is 1,000,000,000 bytes. A GiB is 1,073,741,824, which is 7% more.",
        "Bandwidth and the bytes in a step are in GB, as makers quote them. Memory sizes are in GiB, as drivers "
        "report them.",
        "Dividing a size in GiB by a bandwidth in GB/s makes the ceiling 7% too high.",
        ("gb", "gib", "units"),
    ),
)
