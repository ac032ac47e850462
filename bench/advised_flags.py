"""Checks that every flag and variable in the advice exists in its engine.

python -m bench.advised_flags vllm=SOURCE_FOLDER llamacpp=PATH/llama-server ollama=PATH/ollama
"""

import re
import subprocess
import sys
from pathlib import Path

from phasetop.monitor.diagnosis.advice_engines import BY_SERVER

_SETTING = re.compile(r"(?<![\w-])--?[a-z][\w-]*|\b(?:VLLM|OLLAMA|HSA)_[A-Z_]+|\bnum_[a-z_]+|\buse_mmap")
_LONGEST_PROGRAM_BYTES = 1 << 29


def advised(engine: str) -> list[str]:
    """For its current version."""
    texts = (f"{advice.short} {advice.fix}" for advice in BY_SERVER[engine].values())
    return sorted({setting for text in texts for setting in _SETTING.findall(text)})


def missing(engine: str, where: Path) -> list[str]:
    """`where` is the engine's Python source, or its program."""
    if where.is_dir():
        source = "\n".join(path.read_text(errors="replace") for path in where.rglob("*.py"))
        return [setting for setting in advised(engine) if not _in_source(setting, source)]
    done = subprocess.run([where, "--help"], capture_output=True, text=True, check=True)
    flags = set(_SETTING.findall(done.stdout + done.stderr))
    with where.open("rb") as file:  # options of requests, and some variables, are in no help text
        program = file.read(_LONGEST_PROGRAM_BYTES)
    return [each for each in advised(engine) if not (each in flags if each[0] == "-" else each.encode() in program)]


def _in_source(setting: str, source: str) -> bool:
    if not setting.startswith("-"):
        return setting in source
    if re.search(rf"""["']{re.escape(setting)}["']""", source):
        return True
    # Some flags are made from the fields of a dataclass, and a boolean one also gets its negation.
    field = setting.removeprefix("--").removeprefix("no-").replace("-", "_")
    return re.search(rf"^    {field}: ", source, re.MULTILINE) is not None


def main() -> int:
    absent = 0
    for engine, _, where in (word.partition("=") for word in sys.argv[1:]):
        not_found = missing(engine, Path(where))
        absent += len(not_found)
        print(f"{engine}: {len(advised(engine))} settings advised; not found: {', '.join(not_found) or 'none'}")
    return int(absent > 0)


if __name__ == "__main__":
    sys.exit(main())
