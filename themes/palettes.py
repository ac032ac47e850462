"""Colours by role. Prefill and decode keep theirs everywhere."""

from collections.abc import Mapping

from msgspec import Struct

ROLES = tuple("background text muted faint accent prefill decode queue cache bandwidth device ok warn bad".split())
DEFAULT = "default"  # the terminal's own colour


class Theme(Struct, frozen=True):
    name: str
    colours: Mapping[str, str]  # by role: "#rrggbb", the name of one of the terminal's 16, or DEFAULT
    shades: bool = True  # whether charts fade towards their base

    def colour(self, role: str, strength: int = 100) -> str:
        colour, background = self.colours[role], self.colours["background"]
        if strength == 100 or not (self.shades and colour.startswith("#") and background.startswith("#")):
            return colour
        pairs = zip(bytes.fromhex(colour[1:]), bytes.fromhex(background[1:]), strict=True)
        return "#" + bytes((front * strength + back * (100 - strength)) // 100 for front, back in pairs).hex()


def _theme(name: str, colours: str, shades: bool = True) -> Theme:
    return Theme(name, dict(zip(ROLES, colours.split(), strict=True)), shades)


BUILT_IN = (
    _theme(
        "dark",
        "#11131a #dde1ec #8c94a9 #394055 #b9a4ff #ffa657 #4cc9f0 "
        "#f078b4 #a996ff #56d6b0 #8fb2f5 #6fdc8c #ffd166 #ff6b7a",
    ),
    _theme(
        "light",
        "#fbfaf7 #20242e #5f6779 #c3c7d1 #6941c6 #b85400 #0a6ea8 "
        "#b82e78 #6a4fd0 #0a7a5c #3b5fb0 #1a7a38 #8a6100 #c4202f",
    ),
    _theme(
        "high-contrast",
        "#000000 #ffffff #dadada #9e9e9e #ffffff #ffaf00 #00e5ff "
        "#ff87d7 #d7afff #00ffaf #afd7ff #00ff5f #ffff00 #ff8787",
        shades=False,
    ),
    _theme(
        "terminal",
        "default default default bright_black magenta yellow cyan magenta magenta green blue green yellow red",
    ),
)
NO_COLOUR = Theme("no colour", dict.fromkeys(ROLES, DEFAULT))
