"""Reads a YAML file that a person wrote: a theme, or the config."""

from pathlib import Path
from typing import Any

MAX_BYTES = 1 << 20


class YamlError(Exception):
    """Its str names the file, the cause and the next step."""


def read_yaml(path: Path) -> dict[str, Any]:
    """Every scalar stays the text that was typed, so a key of `0123` or a name of `no` is not turned into another."""
    import yaml  # 20 ms, which a run with no YAML file is spared

    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise YamlError(f"{path} is over {MAX_BYTES >> 20} MiB. Check that it is the right file.")
        root = yaml.compose(data, yaml.BaseLoader)
        if root is None or (isinstance(root, yaml.ScalarNode) and not root.value):
            return {}
        if not isinstance(root, yaml.MappingNode):
            raise YamlError(f"{path} must hold 'key: value' lines, with a space after each colon.")
        _refuse_repeats(root, path, set())
        document: dict[str, Any] = yaml.load(data, yaml.BaseLoader)
    except OSError as error:
        raise YamlError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except yaml.reader.ReaderError as error:
        raise YamlError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        # The library's own message quotes the line, which may hold a key.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise YamlError(f"{path}{line} is not valid YAML: {_cause(str(error.problem), data)}.") from error
    except RecursionError as error:
        raise YamlError(f"{path} is nested too deeply. Check that it is the right file.") from error
    return document


def _cause(problem: str, data: bytes) -> str:
    if "'\\t'" in problem:
        return "it has a tab; use spaces"
    if "'`'" in problem:
        return "it has a backtick; remove any Markdown fence"
    if "\N{NO-BREAK SPACE}".encode() in data:
        return "the file has a no-break space, as pasted from a web page; use plain spaces"
    return "check its indentation and quotes"


def _refuse_repeats(node: Any, path: Path, visited: set[int]) -> None:
    """YAML would silently keep only the last."""
    if id(node) in visited or not isinstance(node.value, list):
        return
    visited.add(id(node))
    keys: set[str] = set()
    for item in node.value:
        key, child = item if isinstance(item, tuple) else (None, item)
        if key is not None and isinstance(key.value, str):
            if key.value in keys:
                raise YamlError(f"{path}, line {key.start_mark.line + 1} repeats a key. Remove one of the two.")
            keys.add(key.value)
        _refuse_repeats(child, path, visited)
