"""Time and memory for reading a GGUF header with a 262,144-token vocabulary, against the `gguf` package.

python bench/gguf_header.py [--skip-reference]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

TOKENS, MERGES, LAYERS = 262_144, 514_906, 62

WRITE = f"""
import gguf, numpy
writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_block_count({LAYERS}), writer.add_embedding_length(64), writer.add_head_count(4)
writer.add_token_list([f"token{{number}}" for number in range({TOKENS})])
writer.add_token_scores([0.0] * {TOKENS}), writer.add_token_types([1] * {TOKENS})
writer.add_token_merges([f"a{{number}} b" for number in range({MERGES})])
for layer in range({LAYERS}):
    for part in "attn_q attn_k attn_v attn_output ffn_gate ffn_up ffn_down".split():
        writer.add_tensor(f"blk.{{layer}}.{{part}}.weight", numpy.zeros((64, 64), numpy.float16))
writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
"""
READERS = {
    "phasetop": (
        "from phasetop.collectors.models.locate import find_shape\n"
        "from phasetop.collectors.readings.model import ModelHints",
        "find_shape(ModelHints(given=sys.argv[1]))",
    ),
    "gguf package": ("import gguf", "gguf.GGUFReader(sys.argv[1])"),
}
MEASURE = """
import json, resource, time
{imports}
start = time.process_time()
{read}
scale = 1 if sys.platform == "darwin" else 1024
print(json.dumps([time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * scale]))
"""


def in_fresh_process(code: str, path: Path) -> str:
    """A process's peak memory never falls, and a child starts from its parent's, so this one stays small."""
    command = [sys.executable, "-c", f"import sys\n{code}", str(path)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip-reference", action="store_true", help="the gguf package needs over 1 GB")
    names = list(READERS)[: 1 if parser.parse_args().skip_reference else None]
    results = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.gguf")
        in_fresh_process(WRITE, path)
        print(f"{TOKENS:,} tokens, {MERGES:,} merges, {path.stat().st_size / 1e6:.0f} MB file")
        for name in names:
            imports, read = READERS[name]
            seconds, peak = json.loads(in_fresh_process(MEASURE.format(imports=imports, read=read), path))
            results.append((seconds, peak))
            print(f"{name:<14}{seconds:8.3f} s CPU{peak / 1e6:8.0f} MB peak, whole process")
    if len(results) == 2:
        print(f"{'ratio':<14}{results[1][0] / results[0][0]:8.0f} x    {results[1][1] / results[0][1]:8.0f} x")


if __name__ == "__main__":
    main()
