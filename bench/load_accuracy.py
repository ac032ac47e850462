"""Runs `vllm bench serve` inside `phasetop run`, and sets the figures of the two side by side in the manual.

python -m bench.load_accuracy URL --vllm PATH/TO/vllm --model MODEL --hardware "what the server runs on" --write
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.docs import replace_section
from phasetop.monitor.formats.sections import speed, tokens, wait
from phasetop.monitor.report.text.sections import bucket

LOADS = ((1, 8), (8, 40))  # users, and requests
PROMPT_TOKENS, OUTPUT_TOKENS = 128, 48


def measure(args, users, requests, folder):
    theirs, ours = folder / f"theirs{users}.json", folder / f"ours{users}.json"
    generator = [args.vllm, "bench", "serve", "--base-url", args.url, "--model", args.model, "--temperature", "0"]
    generator += ["--dataset-name", "random", "--seed", str(args.seed + users), "--ignore-eos", "--disable-tqdm"]
    generator += ["--random-input-len", str(PROMPT_TOKENS), "--random-output-len", str(OUTPUT_TOKENS)]
    generator += ["--num-prompts", str(requests), "--max-concurrency", str(users), "--ready-check-timeout-sec", "0"]
    generator += ["--metric-percentiles", "50,95", "--save-result", "--result-filename", str(theirs)]
    phasetop = [Path(sys.executable).with_name("phasetop"), "run", args.url, "--json", "--output", ours]
    subprocess.run([*phasetop, "--", *generator], check=True, cwd=folder)
    return json.loads(theirs.read_text()), json.loads(ours.read_text())


def rows(theirs, ours):
    total = ours["total"]
    prompt_tokens = total["prompt_tokens_computed"] + total["prompt_tokens_cached"]
    for label, style, reference, figure in (
        ("Requests", tokens, theirs["completed"], total["requests"]),
        ("Prompt tokens", tokens, theirs["total_input_tokens"], prompt_tokens),
        ("Output tokens", tokens, theirs["total_output_tokens"], total["generated_tokens"]),
        ("Output tok/s", speed, theirs["output_throughput"], ours["report"]["decode_tokens_per_s"]),
        ("Mean TTFT", wait, theirs["mean_ttft_ms"] / 1000, total["ttft_mean_s"]),
        ("Mean time per output token", wait, theirs["mean_tpot_ms"] / 1000, total["itl_mean_s"]),
    ):
        yield (
            label,
            style(reference),
            style(figure),
            f"{figure / reference - 1:+.1%}" if figure != reference else "equal",
        )
    for name in ("ttft", "itl"):
        for which in ("p50", "p95"):
            reference_s, (low, high) = theirs[f"{which}_{name}_ms"] / 1000, total[f"{name}_{which}_s"]
            inside = low <= reference_s and (high is None or reference_s <= high)
            yield f"{name.upper()} {which}", wait(reference_s), bucket((low, high)), "inside" if inside else "outside"


def section(args, results):
    version = results[0][1]["version"]
    lines = [
        f"`vllm bench serve` ran inside `phasetop run`, against vLLM {version} with {args.model} on {args.hardware}.",
        f"Each request had {PROMPT_TOKENS} prompt and {OUTPUT_TOKENS} output tokens. "
        "`python -m bench.load_accuracy --write` writes this section.",
        "",
        "| Users | Figure | `vllm bench serve` | phasetop | Difference |",
        "|--:|---|--:|--:|--:|",
    ]
    for (users, _), result in zip(LOADS, results, strict=True):
        lines += [f"| {users} | {' | '.join(row)} |" for row in rows(*result)]
    return [
        *lines,
        "",
        "The generator times at the client and phasetop reads the server's clock, so the generator's TTFT also holds",
        "HTTP and its own scheduling. phasetop's throughput is over whole polls in which there was work, which adds up",
        "to one interval at each end of a run. Near a bucket's edge, that extra time or the generator's",
        "interpolation between two samples can put its percentile in the next bucket.",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="of a vLLM server that nobody else is using")
    parser.add_argument("--vllm", default="vllm")
    parser.add_argument("--model", required=True)
    parser.add_argument("--hardware", required=True)
    parser.add_argument("--seed", type=int, default=0, help="change it between runs, or the prompts will be cached")
    parser.add_argument("--write", action="store_true", help="put the table in docs/evidence/load-tests.md")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        lines = section(args, [measure(args, users, requests, Path(folder)) for users, requests in LOADS])
    print("\n".join(lines))
    if args.write:
        replace_section("evidence/load-tests.md", "load", lines)


if __name__ == "__main__":
    main()
