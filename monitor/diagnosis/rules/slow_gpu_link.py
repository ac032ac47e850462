"""GPUs that share every layer over a narrow link."""

from phasetop.collectors.readings.hardware import PcieLink
from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.formats.numbers import (
    gigabytes,
    percent,
)
from phasetop.monitor.roofline.layout import PCIE_LANE_BYTES_PER_S
from phasetop.monitor.snapshot.findings import Unseen
from phasetop.monitor.snapshot.hardware import DeviceView

_NARROW_LINK_BYTES_PER_S = 8e9
_POOR_PREFILL = 0.15  # of the peak
_LONG_PROMPT_TOKENS = 1000


def _check(context: RuleContext) -> Outcome:
    launch, gpus = context.launch, context.gpus
    # Under a layer split only one activation crosses the link for each token.
    shares_layers = (launch.tensor_parallel or 1) > 1 or launch.split_mode in ("row", "tensor")
    is_alone = context.on_cpu or (len(gpus) == 1 and context.host is not None)
    if is_alone or (gpus and all(gpu.memory_is_shared for gpu in gpus)):
        return DOES_NOT_APPLY
    if not shares_layers:
        return DOES_NOT_APPLY if launch.read or len(gpus) < 2 else CLEAR
    narrow = _narrow_links(context)
    if not narrow or not (context.is_slow or _prefill_is_poor(context)):
        return CLEAR
    return _fault(context, *min(narrow, key=lambda each: _bytes_per_s(each[1])))


def _speed_to_judge_by(context: RuleContext) -> Unseen | None:
    return needs.roofline(context) if _narrow_links(context) else None


def _bytes_per_s(link: PcieLink) -> float:
    return PCIE_LANE_BYTES_PER_S.get(link.generation, 0.0) * link.width


def _narrow_links(context: RuleContext) -> list[tuple[DeviceView, PcieLink]]:
    links = ((gpu, gpu.link_under_load) for gpu in context.gpus if gpu.link_under_load)
    return [(gpu, link) for gpu, link in links if 0 < _bytes_per_s(link) <= _NARROW_LINK_BYTES_PER_S]


def _prefill_is_poor(context: RuleContext) -> bool:
    share, now = context.snapshot.bandwidth.prefill_utilisation, context.now
    long_prompts = (now.prompt_tokens_computed or 0.0) >= _LONG_PROMPT_TOKENS * (now.requests or 1.0)
    return share is not None and long_prompts and share < _POOR_PREFILL


def _fault(context: RuleContext, gpu: DeviceView, link: PcieLink) -> Fault:
    share = percent(context.snapshot.bandwidth.prefill_utilisation)
    return Fault(
        "warning",
        f"Slow link: GPU {gpu.index} shares every layer over PCIe {link.generation} ×{link.width}",
        (
            f"Under load that link carries at most {gigabytes(_bytes_per_s(link))} GB/s. Any NVLink is not read.",
            f"Prefill reaches ~{share} of the GPUs' peak arithmetic." if _prefill_is_poor(context) else None,
            context.speed_evidence(),
        ),
        cost="the GPUs wait for each other twice in every layer, most of all in prefill",
        blanks={"gpus": len(context.gpus)},
    )


RULE = Rule(
    "slow_gpu_link",
    "a slow GPU link",
    _check,
    needs=(needs.of_gpus("link_under_load", "its link under load"), needs.flags, _speed_to_judge_by),
    advice={
        "": Advice(
            "split by layers", "Use one GPU if the model fits, or split it by layers, or move the card to a wider slot."
        ),
    },
    explanation=Explanation(
        title="Slow GPU link",
        what="GPUs that share every layer exchange data all the time, and a narrow link holds them up, most of all "
        "in prefill.",
        how="Tensor parallelism over a link of 8 GB/s or less, read under load, with slow prefill or decode. "
        "NVLink is not read.",
        helps="One GPU if the model fits, a split by layers, or a wider slot.",
        aliases=("pcie",),
    ),
)
