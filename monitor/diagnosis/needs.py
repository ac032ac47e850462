"""The inputs that a rule may need. Each gives None where it is there, and else why not and how to get it."""

from collections.abc import Callable

from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.snapshot.findings import Unseen

Need = Callable[[RuleContext], Unseen | None]

GIVE_PROXY = "give --proxy PORT and point the clients at it"
NOT_LOCAL = Unseen("the server's machine is not read", "run phasetop on it")
_NO_PROCESS = Unseen("the server's process is not visible", "run phasetop beside it, or as root")


def _figure(context: RuleContext, name: str, is_there: bool, what: str) -> Unseen | None:
    """A figure's reason for being missing is a sentence on why, and often one on how to get it."""
    if is_there:
        return None
    why, _, how = context.snapshot.missing.get(name, "").rstrip(".").partition(". ")
    return Unseen(why, how[0].lower() + how[1:]) if how else Unseen(f"the server does not report {what}")


def real_users(context: RuleContext) -> Unseen | None:
    return Unseen("only real traffic shows it, and the load was a probe's") if context.recently_probed else None


def running(context: RuleContext) -> Unseen | None:
    if context.snapshot.requests.partial and "running" in context.snapshot.from_requests:
        return Unseen("other clients may reach the server unseen")
    return _figure(context, "running", context.snapshot.running is not None, "its running requests")


def queue(context: RuleContext) -> Unseen | None:
    return _figure(context, "waiting", context.snapshot.waiting is not None, "its queue") or running(context)


def live_tokens(context: RuleContext) -> Unseen | None:
    return _figure(context, "decode_tokens_per_s", context.tokens_are_live, "its tokens as it makes them")


def token_times(context: RuleContext) -> Unseen | None:
    is_there = context.snapshot.total.itl.histogram is not None
    return _figure(context, "itl_mean_s", is_there, "the time between tokens")


def kv_pool(context: RuleContext) -> Unseen | None:
    return _figure(context, "kv_occupancy", context.snapshot.kv_occupancy is not None, "its KV pool")


def prompt_sizes(context: RuleContext) -> Unseen | None:
    is_there = context.snapshot.total.prompt_tokens_computed is not None
    return _figure(context, "prefill_tokens_per_s", is_there, "the sizes of its prompts")


def phases(context: RuleContext) -> Unseen | None:
    return _figure(context, "prefill_share", context.now.prefill_share is not None, "its time in prefill")


def speed(context: RuleContext) -> Unseen | None:
    return None if context.step_tokens_per_s else Unseen("too few tokens were timed")


def roofline(context: RuleContext) -> Unseen | None:
    if context.band is not None:
        return None
    view = context.snapshot.bandwidth
    why, _, how = (view.ceiling_missing or view.suspect or "").rstrip(".").partition(". ")
    if why:
        return Unseen(why, how[:1].lower() + how[1:] or None)
    return speed(context) or Unseen("no healthy speed is known for this model, device and batch")


def flags(context: RuleContext) -> Unseen | None:
    if context.launch.read:
        return None
    return _NO_PROCESS if context.snapshot.local else NOT_LOCAL


def placement(context: RuleContext) -> Unseen | None:
    """Which devices run the model, with a fresh reading of them."""
    hardware = context.snapshot.hardware
    if context.gpus or context.on_cpu:
        return None
    if hardware.unread:
        return Unseen(f"{hardware.unread[0].name} cannot be read")
    return Unseen("the device that runs the model cannot be read") if context.host else NOT_LOCAL


def server_cpu(context: RuleContext) -> Unseen | None:
    if context.server_cores is not None:
        return None
    return _NO_PROCESS if context.host else NOT_LOCAL


def of_host(field: str, what: str) -> Need:
    """A field of `HostLoad`."""
    unseen = Unseen(f"this system does not report {what}")
    return lambda context: server_cpu(context) or (unseen if getattr(context.host_load, field) is None else None)


def of_gpus(field: str, what: str) -> Need:
    """A field of `DeviceView`, for every GPU that runs the model."""
    unseen = Unseen(f"the driver does not report {what}")

    def need(context: RuleContext) -> Unseen | None:
        return placement(context) or (unseen if any(getattr(gpu, field) is None for gpu in context.gpus) else None)

    return need


core_wait = of_host("waiting_cores", "how long the server waits for a core")
gpu_memory = of_gpus("memory_used_bytes", "the memory in use")
gpu_use = of_gpus("mean_busy_share", "the GPU's use")
