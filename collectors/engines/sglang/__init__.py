"""The adapter for SGLang."""

from phasetop.collectors.engines.sglang.adapter import Sglang

__all__ = ["Sglang"]
