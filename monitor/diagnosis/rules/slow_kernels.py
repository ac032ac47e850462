"""Decode far below the healthy band, on a known slow path or for no visible reason."""

from typing import NamedTuple

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext, band_text
from phasetop.monitor.diagnosis.rule import CLEAR, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.speculation import speculates
from phasetop.monitor.formats.numbers import (
    percent,
)

_FAR_BELOW, _BELOW = 0.6, 0.75  # of the healthy band's lower edge; the second is enough with a known slow path
_POOR_ANYWHERE = 0.2  # of the ceiling, where no band is known
_SLOW_KV_TYPES = frozenset({"q4_1", "q5_0", "q5_1"})


class _SlowPath(NamedTuple):
    cause: str
    name: str
    evidence: str


def _check(context: RuleContext) -> Outcome:
    path, utilisation, band = _known_slow_path(context), context.utilisation, context.band
    if band is None or utilisation is None:
        if path and utilisation is not None and utilisation < _POOR_ANYWHERE:
            return Fault("info", f"Slow kernels? {path.name}", (path.evidence, context.speed_evidence()), path.cause)
        return CLEAR
    if utilisation >= (_BELOW if path else _FAR_BELOW) * band[0] or speculates(context):
        return CLEAR
    if path is None:
        return Fault(
            "info",
            f"Slow, cause unknown: ~{percent(utilisation)} of the ceiling, not {band_text(band)}",
            (context.speed_evidence(), "With clocks and placement in order, the usual cause is the build or backend."),
            gain=context.gain_to_healthy("a healthy set-up"),
        )
    return Fault(
        "warning",
        f"Slow kernels: {path.name}, ~{percent(utilisation)} of the ceiling",
        (context.speed_evidence(), path.evidence),
        cause=path.cause,
        gain=context.gain_to_healthy("fast kernels"),
    )


def _known_slow_path(context: RuleContext) -> _SlowPath | None:
    launch, devices = context.launch, context.snapshot.hardware.serving
    nvidia = any("NVIDIA" in f"{each.name} {each.hardware_class}" for each in devices)
    types = {launch.key_type, launch.value_type} - {None}
    if nvidia and launch.backend == "vulkan":
        return _SlowPath("backend", "Vulkan on an NVIDIA card", "CUDA is usually the faster backend on this card.")
    if nvidia and (len(types) > 1 or types & _SLOW_KV_TYPES):
        pair = f"{launch.key_type}/{launch.value_type}"
        return _SlowPath("kv", f"KV types {pair}", f"Usual CUDA builds have no fast attention kernel for {pair}.")
    if launch.rocm_aiter is False and any("Instinct" in each.name for each in devices):
        return _SlowPath("aiter", "AITER is off", "AMD's tuned kernels for Instinct cards are not switched on.")
    return None


RULE = Rule(
    "slow_kernels",
    "slow kernels",
    _check,
    needs=(needs.roofline,),
    confirm_s=3,
    advice={
        "": Advice("try another build", "Try the engine's current build for this hardware, and compare."),
        "kv": Advice("match the KV types", "Use one common type for both keys and values."),
        "backend": Advice("use CUDA", "Use the engine's CUDA build."),
        "aiter": Advice("turn it on", "Turn on AMD's AITER kernels."),
    },
    explanation=Explanation(
        title="Slow kernels",
        what="The build, the backend or the KV types put decode on a slow path.",
        how="The speed is well under the healthy band, and nothing else explains it. A warning needs a known slow "
        "pattern, such as unlike types for keys and values.",
        helps="Matching KV types, and the current build for the hardware.",
    ),
)
