import pytest

from phasetop.themes.loading import ThemeError, load_themes
from phasetop.themes.palettes import BUILT_IN, ROLES

CLEAN = 'base: light\nprefill: "#ff8800"\ndecode: bright_cyan\n'


def load(folder, data, name="mine.yaml"):
    (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return load_themes(folder, "mine")[0][0]


def test_a_theme_changes_only_what_it_names(tmp_path):
    assert load(tmp_path, CLEAN).colours == {**BUILT_IN[1].colours, "prefill": "#ff8800", "decode": "bright_cyan"}


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.upper(),
        "base: Light\ncolors:\n  prefill: f80\n  decode: bright cyan",
    ],
)
def test_a_file_as_people_save_it_is_the_same_theme(tmp_path, data):
    assert load(tmp_path, data, "Mine.YML") == load(tmp_path, CLEAN, "Mine.YML")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("prefil: red", "Did you mean prefill"),
        ("prefill: #ff8800", "quote it"),
        ("prefill: orangeish", "must be a colour"),
        ("base: neon", "base must be one of"),
        ("prefill: red\nprefill: blue", "line 2 repeats"),
        ("colours:\n\tprefill: red", "has a tab"),
        (b"prefill: caf\xe9", "not UTF-8"),
        ("- " * 5000, "nested too deeply"),
    ],
)
def test_a_bad_theme_names_the_cause(tmp_path, data, words):
    with pytest.raises(ThemeError, match=words):
        load(tmp_path, data)


def test_a_bad_theme_that_is_not_wanted_is_only_reported(tmp_path):
    (tmp_path / "other.yaml").write_text("prefil: red")
    themes, [problem] = load_themes(tmp_path, "High Contrast")
    assert themes[0].name == "high-contrast"
    assert "other.yaml" in problem


def luminance(colour):
    linear = [
        ((byte / 255 + 0.055) / 1.055) ** 2.4 if byte > 10 else byte / 3294.6 for byte in bytes.fromhex(colour[1:])
    ]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05


@pytest.mark.parametrize(("theme", "least"), [(BUILT_IN[0], 4.5), (BUILT_IN[1], 4.5), (BUILT_IN[2], 7)])
def test_all_text_has_the_contrast_that_wcag_asks(theme, least):
    for role in set(ROLES) - {"background", "faint"}:
        low, high = sorted((luminance(theme.colour(role)), luminance(theme.colour("background"))))
        assert high / low >= least, role


@pytest.mark.parametrize(
    ("text", "cause"),
    [("```yaml\nbase: dark\n```\n", "Markdown fence"), ("base:\xa0dark\nok: green\n", "no-break space")],
)
def test_what_a_paste_brings_along_is_named(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(ThemeError, match=cause):
        load_themes(tmp_path, "mine")
