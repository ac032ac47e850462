"""Puts measured figures into the manual."""

from collections.abc import Iterable
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def replace_section(page: str, name: str, lines: Iterable[str]) -> None:
    """Whatever stands between `<!-- name -->` and `<!-- /name -->`."""
    path, start, end = DOCS / page, f"<!-- {name} -->", f"<!-- /{name} -->"
    before, rest = path.read_text(encoding="utf-8").split(start)
    path.write_text("\n".join([before + start, *lines, end + rest.split(end)[1]]), encoding="utf-8")
