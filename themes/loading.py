"""The user's own themes: one YAML file each, giving only the colours that differ from a built-in one."""

import difflib
import re
from pathlib import Path

from phasetop.themes.palettes import BUILT_IN, DEFAULT, ROLES, Theme
from phasetop.themes.yaml_file import YamlError, read_yaml

_PLAIN = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_NAMED = (DEFAULT, *_PLAIN, *(f"bright_{name}" for name in _PLAIN))
_SUFFIXES = (".yaml", ".yml")


class ThemeError(Exception):
    """Its str names the cause and the next step."""


def load_themes(folder: Path, wanted: str) -> tuple[list[Theme], list[str]]:
    """Every theme, with `wanted` (a name or a file) first, and what is wrong with those that do not load."""
    themes = {theme.name: theme for theme in BUILT_IN}
    files = [path for path in sorted(folder.glob("*")) if path.suffix.lower() in _SUFFIXES]
    if wanted.lower().endswith(_SUFFIXES):
        given = Path(wanted).expanduser()
        files.append(given if given.exists() else folder / wanted)
        wanted = given.stem
    name, problems = _normalised(wanted), []
    for path in files:
        try:
            themes[_normalised(path.stem)] = _read_theme(path)
        except (ThemeError, YamlError) as error:
            if _normalised(path.stem) == name:
                raise ThemeError(str(error)) from error
            problems.append(str(error))
    if name not in themes:
        raise ThemeError(f"There is no theme {wanted[:40]!r}. Choose one of: {', '.join(themes)}.")
    return sorted(themes.values(), key=lambda theme: theme.name != name), problems


def _normalised(name: str) -> str:
    return re.sub(r"[^\w-]", "", re.sub(r"[_ ]", "-", name.strip().lower()))


def _read_theme(path: Path) -> Theme:
    given = {key.strip().lower(): value for key, value in read_yaml(path).items()}
    for heading in ("colours", "colors"):
        if isinstance(given.get(heading), dict):
            given |= {key.strip().lower(): value for key, value in given.pop(heading).items()}
    named = given.pop("base", "dark")
    base_name = _normalised(named) if isinstance(named, str) else None
    base = next((theme for theme in BUILT_IN if theme.name == base_name), None)
    if base is None:
        raise ThemeError(f"{path}: base must be one of {', '.join(theme.name for theme in BUILT_IN)}.")
    colours = {role: _colour(role, value, path) for role, value in given.items()}
    return Theme(_normalised(path.stem), {**base.colours, **colours}, base.shades)


def _colour(role: str, value: object, path: Path) -> str:
    if role not in ROLES:
        close = difflib.get_close_matches(role[:40], (*ROLES, "base"), n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The keys are base, {', '.join(ROLES)}."
        raise ThemeError(f"{path}: unknown key {role[:40]!r}. {hint}")
    text = re.sub(r"[ -]", "_", value.strip().lower()) if isinstance(value, str) else None
    if text == "":
        raise ThemeError(f'{path}: {role} is empty. YAML takes # for a comment, so quote it: "#ff8800".')
    if text in _NAMED:
        return text
    if text and (digits := re.fullmatch(r"#?([0-9a-f]{6}|[0-9a-f]{3})", text)):
        return "#" + (digits[1] if len(digits[1]) == 6 else "".join(digit * 2 for digit in digits[1]))
    raise ThemeError(f'{path}: {role} must be a colour, such as "#ff8800", cyan or bright_red.')
