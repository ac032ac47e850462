"""A snapshot as the JSON object that programs rely on. Keys may be added here, but never changed or removed."""

from datetime import datetime, timezone

from phasetop.monitor.output.diagnosis_json import finding_json, verdict_json
from phasetop.monitor.output.json_values import Json, rounded, whole
from phasetop.monitor.output.requests_json import request_json, requests_json
from phasetop.monitor.roofline.live import mean_bytes_per_s
from phasetop.monitor.snapshot.figures import headline
from phasetop.monitor.snapshot.hardware import DeviceView
from phasetop.monitor.snapshot.server import Figures, Latency, ReplicaView, Slot, Snapshot

__all__ = ["SCHEMA", "Json", "finding_json", "snapshot_json", "utc"]

SCHEMA = 1


def snapshot_json(snapshot: Snapshot, unix_time_s: float) -> Json:
    info, now = snapshot.info, snapshot.now
    return {
        "schema": SCHEMA,
        "time": utc(unix_time_s),
        "target": snapshot.target or None,
        "name": snapshot.name or None,
        "status": snapshot.status,
        "message": snapshot.message,
        "engine": info.engine if info else None,
        "engine_title": info.title if info else None,
        "version": info.version if info else None,
        "model": info.model if info else None,
        "other_models": list(info.other_models) if info else [],
        "simulated": snapshot.simulated,
        "local": snapshot.local,
        "now": rounded(headline(snapshot)) | _percentiles(now),
        "window": rounded(_details(now)),
        "total": _total(snapshot),
        "estimated": [name for name in headline(snapshot) if name in snapshot.estimated],
        "missing": dict(snapshot.missing),
        "from_probe": sorted(snapshot.from_probe),
        "from_requests": sorted(snapshot.from_requests),
        "requests": requests_json(snapshot.requests),
        "finished": [request_json(each, unix_time_s - snapshot.time_s) for each in snapshot.requests.finished],
        "probe_age_s": snapshot.probe_age_s,
        "server": _server(snapshot),
        "bandwidth": _bandwidth(snapshot),
        "replicas": [_replica(replica) for replica in snapshot.replicas] if len(snapshot.replicas) > 1 else [],
        "slots": [_slot(slot) for replica in snapshot.replicas for slot in replica.latest.slots],
        "devices": [_device(device) for device in snapshot.hardware.devices if device.kind == "gpu" or device.serving],
        "hardware_problems": list(snapshot.hardware.problems),
        "odd": snapshot.odd,
        **verdict_json(snapshot.diagnosis),
        "findings": [finding_json(finding) for finding in snapshot.findings],
    }


def utc(unix_time_s: float) -> str:
    return datetime.fromtimestamp(unix_time_s, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def _total(snapshot: Snapshot) -> Json:
    total = snapshot.total
    return rounded(
        {
            "generated_tokens": whole(total.generated_tokens),
            "prompt_tokens_computed": whole(total.prompt_tokens_computed),
            "prompt_tokens_cached": whole(total.prompt_tokens_cached),
            "prefill_share": total.prefill_share,
            "ttft_mean_s": total.ttft.mean_s,
            "itl_mean_s": total.itl.mean_s,
            "cache_hit_rate": total.cache_hit_rate,
            "steps": whole(total.steps),
            "steps_per_s": total.steps_per_s,
            "bandwidth_bytes_per_s": mean_bytes_per_s(snapshot),
            "restarts": snapshot.restarts,
            **_details(total),
        }
    ) | _percentiles(total)


def _server(snapshot: Snapshot) -> Json:
    info = snapshot.info
    return rounded(
        {
            "context_limit_tokens": info.context_limit if info else None,
            "kv_pool_tokens": snapshot.kv_pool_tokens,
            "slot_limit": info.launch.slots if info else None,
            "memory_bytes": info.memory_bytes if info else None,
            "gpu_share": info.gpu_share if info else None,
        }
    )


def _bandwidth(snapshot: Snapshot) -> Json:
    bandwidth = snapshot.bandwidth
    return rounded(
        {
            "step_weight_bytes": bandwidth.weight_bytes,
            "step_kv_bytes": bandwidth.kv_bytes,
            "estimated_bytes_per_s": bandwidth.estimated_bytes_per_s,
            "ceiling_bytes_per_s": bandwidth.ceiling_bytes_per_s,
            "ceiling_tokens_per_s": bandwidth.ceiling_tokens_per_s,
            "decode_utilisation": bandwidth.decode_utilisation,
            "prefill_flops_per_s": bandwidth.prefill_flops_per_s,
            "prefill_utilisation": bandwidth.prefill_utilisation,
        }
    ) | {
        "ceiling_source": bandwidth.ceiling_source,
        "model_source": snapshot.shape.source if snapshot.shape else None,
        "healthy_band": bandwidth.healthy_band,
        "at_most": bandwidth.at_most,
        "suspect": bandwidth.suspect,
        "notes": list(bandwidth.notes),
    }


def _details(figures: Figures) -> dict[str, float | None]:
    return {
        "span_s": figures.span_s,
        "requests": whole(figures.requests),
        "ended_requests": whole(figures.ended_requests),
        "failed_requests": whole(figures.failed_requests),
        "abandoned_requests": whole(figures.abandoned_requests),
        "end_to_end_mean_s": figures.end_to_end.mean_s,
        "preemptions": whole(figures.preemptions),
        "busy_share": figures.busy_share,
        "request_queue_mean_s": figures.queue_s,
        "request_prefill_mean_s": figures.prefill_s,
        "request_decode_mean_s": figures.decode_s,
        "batch": figures.batch,
        "tokens_per_step": figures.tokens_per_step,
        "draft_acceptance": figures.draft_acceptance,
    }


def _percentiles(figures: Figures) -> Json:
    def of(name: str, latency: Latency) -> Json:
        ranges = {"p50": latency.p50_s, "p95": latency.p95_s, "p99": latency.p99_s}
        known = {f"{name}_{which}_s": bucket for which, bucket in ranges.items() if bucket}
        return known | {f"{name}_samples": round(latency.samples)}

    return of("ttft", figures.ttft) | of("itl", figures.itl) | of("end_to_end", figures.end_to_end)


def _replica(view: ReplicaView) -> Json:
    latest = view.latest
    return {"name": latest.name} | rounded(
        {
            "running": latest.running,
            "waiting": latest.waiting,
            "kv_occupancy": latest.kv_occupancy,
            "decode_tokens_per_s": view.now.decode_tokens_per_s,
            "ttft_mean_s": view.now.ttft.mean_s,
            "itl_mean_s": view.now.itl.mean_s,
        }
    )


def _slot(slot: Slot) -> Json:
    return {"index": slot.index, "phase": slot.phase} | rounded(
        {
            "context_tokens": slot.context_tokens,
            "context_limit_tokens": slot.context_limit,
            "cached_tokens": slot.cached_tokens,
            "generated_tokens": slot.generated_tokens,
            "tokens_per_s": slot.tokens_per_s,
        }
    )


def _device(device: DeviceView) -> Json:
    throttles = device.throttling
    figures = {
        "index": device.index,
        "ceiling_bytes_per_s": device.ceiling_bytes_per_s,
        "measured_bytes_per_s": device.measured_bytes_per_s,
        "temperature_c": device.temperature_c,
        "temperature_margin_c": device.temperature_margin_c,
        "busy_share": device.busy_share,
        "memory_used_bytes": device.memory_used_bytes,
        "memory_total_bytes": device.memory_total_bytes,
        "clock_hz": device.clock_hz,
        "power_watts": device.power_watts,
        "power_limit_watts": device.power_limit_watts,
        "age_s": device.age_s,
    }
    return {
        "name": device.name,
        "kind": device.kind,
        "serving": device.serving,
        **rounded(figures),
        "ceiling_source": device.ceiling_source,
        "throttling": None if throttles is None else [each.reason for each in throttles if each.severity != "info"],
        "throttling_detail": [
            {"reason": each.reason, "severity": each.severity}
            | rounded({"time_share": each.time_share, "clock_lost_share": each.clock_lost_share})
            for each in throttles or ()
        ],
        "throttling_missing": device.throttling_missing,
    }
