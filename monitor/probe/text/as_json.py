"""A probe's result as JSON. `--json` prints it and `--save` writes it."""

from phasetop.monitor.formats.stats import median
from phasetop.monitor.probe.results.comparison import measures
from phasetop.monitor.probe.results.concurrency import Concurrency, Interference
from phasetop.monitor.probe.results.result import ProbeResult
from phasetop.monitor.probe.results.sample import Sample
from phasetop.monitor.probe.results.speeds import Decode, Floor, Quick, prefill_speed
from phasetop.monitor.probe.results.sweeps import CacheTrial, PromptSweep
from phasetop.monitor.probe.text.sections import sections

SCHEMA = 1
KIND = "probe"
Json = dict[str, object]


def probe_json(result: ProbeResult) -> Json:
    server, info = result.server, result.server.info
    return {
        "schema": SCHEMA,
        "kind": KIND,
        "test": result.test,
        "time": result.started_at,
        "target": server.target,
        "engine": info.engine if info else None,
        "engine_version": info.version if info else None,
        "model": result.model,
        "precision": server.shape.precision if server.shape and not server.shape.precision_assumed else None,
        "hardware": result.hardware,
        "context_limit": result.context_limit,
        "slots": info.launch.slots if info else None,
        **_setup(result),
        "simulated": server.simulated,
        "speculative": result.speculative,
        "budget_s": result.budget_s,
        "elapsed_s": result.elapsed_s,
        "failed": result.failed,
        "cancelled": result.cancelled,
        "message": result.message,
        "contended": result.contended,
        "contended_tests": [test for test, verdict in result.contention.items() if verdict],
        "sanity": result.sanity,
        "failures": result.failure_counts,
        "failure_messages": list(dict.fromkeys(each.message for each in result.failures)),
        "notes": [note for _, note in result.notes],
        "conclusions": [each for section in sections(result) for each in section.conclusions],
        "load_s": result.load_s,
        "reloaded": result.reloaded,
        "warm_up_s": result.warm_up_s,
        "floor_s": result.floor.ttft_s.median if result.floor else None,
        **_quick(result),
        "prompt": _prompt(result.prompt) if result.prompt else None,
        "depth": _depth(result),
        "cache": _cache(result.cache) if result.cache else None,
        "concurrency": _concurrency(result.concurrency) if result.concurrency else None,
        "interference": _interference(result.interference) if result.interference else None,
        "measures": {
            name: {
                "label": each.label,
                "unit": each.unit,
                "median": each.runs.median,
                "range": [each.runs.low, each.runs.high],
                "runs": list(each.runs.values),
                "prompt_tokens": each.prompt_tokens,
            }
            for name, each in measures(result).items()
        },
        "requests": [_request(each, result.floor) for each in result.samples],
    }


def _setup(result: ProbeResult) -> Json:
    info, host = result.server.info, result.host
    return {
        "flags": None if result.flags is None else list(result.flags),
        "threads": info.launch.threads if info else None,
        "cores": host.host_load.cores if host and host.host_load else None,
        "ram_bytes": host.memory_total_bytes if host else None,
        "system": result.system if host else None,
        "phasetop_version": result.phasetop_version,
        "disturbed_by": None if result.disturbances is None else list(result.disturbances),
    }


def _quick(result: ProbeResult) -> Json:
    quick, ceilings = result.quick, result.ceilings
    decode, code = (quick.decode, quick.code_decode) if quick else (None, None)
    shares = {"prefill_utilisation": ceilings.prefill_utilisation, "decode_utilisation": ceilings.decode_utilisation}
    missing = (
        {"prefill_tokens_per_s": quick.prefill_missing, "decode_tokens_per_s": quick.decode_missing} if quick else {}
    )
    return {
        **_quick_prefill(quick),
        **_quick_decode(decode),
        "code_decode_tokens_per_s": code and code.tokens_per_s.median,
        **shares,
        "estimated": (_inexact(quick) if quick else []) + [name for name, share in shares.items() if share is not None],
        "missing": {name: why for name, why in missing.items() if why},
    }


def _inexact(quick: Quick) -> list[str]:
    names = [] if quick.prompt_counted else ["prompt_tokens", "prefill_tokens_per_s"]
    names += ["decode_tokens_per_s", "output_tokens"] if quick.decode and not quick.decode.counted else []
    return names + (["ttft_s", "cached_ttft_s"] if quick.first_token_withheld else [])


def _quick_prefill(quick: Quick | None) -> Json:
    return {
        "prompt_tokens": quick and quick.prompt_tokens,
        "ttft_s": quick and quick.ttft_s.median,
        "first_answer_s": quick and median(quick.first_answer_s),
        "cached_ttft_s": quick and median(quick.cached_ttft_s),
        "cached_tokens": quick and quick.cached_tokens,
        "cold_cached_tokens": quick and quick.cold_cached_tokens,
        "prefill_tokens_per_s": quick and median(quick.prefill_tokens_per_s),
        "server_prefill_tokens_per_s": quick and median(quick.server_prefill_tokens_per_s),
    }


def _quick_decode(decode: Decode | None) -> Json:
    return {
        "output_tokens": decode and decode.output_tokens,
        "decode_tokens_per_s": decode and decode.tokens_per_s.median,
        "decode_counts": decode and ("tokens" if decode.counted else "chunks"),
        "server_decode_tokens_per_s": decode and median(decode.server_tokens_per_s),
        "itl_p50_s": decode and decode.itl_p50_s,
        "itl_p95_s": decode and decode.itl_p95_s,
        "itl_p99_s": decode and decode.itl_p99_s,
        "itl_samples": decode and decode.gaps,
        "worst_gap_s": decode and decode.worst_gap_s.high,
        "tokens_per_burst": decode and decode.tokens_per_burst,
        "draft_acceptance": decode and decode.draft_acceptance,
    }


def _prompt(sweep: PromptSweep) -> Json:
    curve = sweep.curve
    return {
        "points": [
            {
                "prompt_tokens": each.prompt_tokens,
                "ttft_s": each.ttft_s.median,
                "prefill_tokens_per_s": median(each.prefill_tokens_per_s),
            }
            for each in sweep.points
        ],
        "fixed_s": curve and curve.fixed_s,
        "linear_s_per_token": curve and curve.linear_s,
        "quadratic_s_per_token_squared": curve and curve.quadratic_s,
        "worst_fit_error": curve and curve.worst_share,
        "predictions": [{"prompt_tokens": size, "ttft_s": seconds} for size, seconds in sweep.predictions],
    }


def _depth(result: ProbeResult) -> Json | None:
    sweep = result.depth
    if sweep is None:
        return None
    weights, cache = result.depth_bytes_per_s
    return {
        "points": [
            {"context_tokens": each.context_tokens, "decode_tokens_per_s": each.tokens_per_s.median}
            for each in sweep.points
        ],
        "token_s": sweep.base_s,
        "token_s_per_context_token": sweep.slope_s,
        "weight_bytes_per_s": weights,
        "kv_bytes_per_s": cache,
    }


def _cache(trial: CacheTrial) -> Json:
    return {
        "prompt_tokens": trial.prompt_tokens,
        "cold_ttft_s": trial.cold.ttft_s.median,
        "cached_ttft_s": trial.cached.ttft_s.median,
        "control_ttft_s": trial.control and trial.control.ttft_s.median,
        "cached_tokens": trial.cached.cached_tokens,
        "hit_share": trial.hit_share,
        "hit_share_estimated": not trial.hit_share_counted,
    }


def _concurrency(sweep: Concurrency) -> Json:
    return {
        "levels": [
            {
                "streams": level.streams,
                "decoding_at_once": level.together,
                "total_tokens_per_s": level.total_tokens_per_s.median,
                "user_tokens_per_s": level.user_tokens_per_s.median,
                "whole_run_tokens_per_s": level.whole_run_tokens_per_s,
                "ttft_s": level.ttft_s.median,
            }
            for level in sweep.levels
        ],
        "knee_streams": sweep.knee.streams,
        "still_rising": sweep.knee is sweep.levels[-1],
        "server_limit": sweep.server_limit,
    }


def _interference(trial: Interference) -> Json:
    return {
        "pattern": trial.pattern,
        "prompt_tokens": median(each.prompt_tokens for each in trial.rounds),
        "ttft_s": trial.ttft_s.median,
        "alone_ttft_s": trial.alone_ttft_s,
        "usual_gap_s": trial.usual_gap_s.median,
        "worst_gap_s": trial.worst_gap_s.median,
        "tokens_per_s_before": trial.tokens_per_s_before.median,
        "tokens_per_s_during": trial.tokens_per_s_during.median,
        "chunk_tokens": median(each.chunk_tokens for each in trial.rounds),
        "discarded_rounds": trial.discarded,
    }


def _request(sample: Sample, floor: Floor | None) -> Json:
    # Where the server counts no cached tokens, a repeated prompt would seem to be computed at a fantastic speed.
    cold = sample.tag.role in ("calibration", "cold", "control")
    return {
        "test": sample.tag.test,
        "role": sample.tag.role,
        "content": sample.tag.content,
        "prompt_tokens": sample.prompt_tokens,
        "cached_tokens": sample.cached_tokens,
        "output_tokens": sample.output_tokens,
        "ttft_s": sample.ttft_s,
        "prefill_tokens_per_s": prefill_speed(sample, floor) if cold else None,
        "server_prefill_tokens_per_s": sample.server_prefill_tokens_per_s if cold else None,
        "decode_tokens_per_s": sample.decode_tokens_per_s,
        "server_decode_tokens_per_s": sample.server_decode_tokens_per_s if sample.decode_tokens_per_s else None,
        "flaw": sample.flaw,
    }
