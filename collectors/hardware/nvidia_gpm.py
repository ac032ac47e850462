"""Measured DRAM traffic from NVML's GPU performance monitoring (GPM), on Hopper and later."""

from typing import Any

from phasetop.collectors.hardware.nvml_calls import Calls

_DRAM_BANDWIDTH_PERCENT = 10
_LEAST_GAP_S = 0.11  # NVML wants more than 100 ms between the two samples


class DramMeter:
    """Keeps the previous sample of one card or MIG instance, to compare the next with."""

    def __init__(self, calls: Calls, partition: int | None = None) -> None:
        self._calls, self._partition = calls, partition
        self._samples: list[Any] = []
        self._sampled_at_s: float | None = None
        support = calls.call("nvmlGpmQueryDeviceSupport", calls.handle)
        if support and support.isSupportedDevice:
            self._samples = [sample for _ in range(2) if (sample := calls.call("nvmlGpmSampleAlloc"))]

    def read(self, time_s: float) -> float | None:
        """The share of the theoretical bandwidth used since the previous call."""
        if len(self._samples) < 2 or (self._sampled_at_s is not None and time_s - self._sampled_at_s < _LEAST_GAP_S):
            return None
        older, newer = self._samples
        if not self._sample_into(newer):
            return None
        self._samples.reverse()
        had_older, self._sampled_at_s = self._sampled_at_s is not None, time_s
        return self._compare(older, newer) if had_older else None

    def close(self) -> None:
        while self._samples:
            self._calls.call("nvmlGpmSampleFree", self._samples.pop())

    def _sample_into(self, sample: object) -> bool:
        calls = self._calls
        if self._partition is None:
            return calls.call("nvmlGpmSampleGet", calls.handle, sample) is not None
        key = ("nvmlGpmMigSampleGet", self._partition)  # one instance's refusal says nothing of the others
        return calls.call("nvmlGpmMigSampleGet", calls.handle, self._partition, sample, key=key) is not None

    def _compare(self, older: object, newer: object) -> float | None:
        nvml = self._calls.nvml
        request = nvml.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = nvml.NVML_GPM_METRICS_GET_VERSION, 1
        request.sample1, request.sample2 = older, newer
        metric = request.metrics[0]
        metric.metricId = _DRAM_BANDWIDTH_PERCENT
        answered = self._calls.call("nvmlGpmMetricsGet", request) is not None and metric.nvmlReturn == 0
        return float(metric.value) / 100 if answered and 0 <= metric.value <= 100 else None  # NaN fails both
