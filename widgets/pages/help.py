"""Every key, and the signs on the figures."""

from phasetop.widgets.draw.boxes import Panel
from phasetop.widgets.draw.rows import key_rows
from phasetop.widgets.keys import KEYS
from phasetop.widgets.pages.page import Page, scrolled
from phasetop.widgets.pages.table import PAGES
from phasetop.widgets.state import State

_INDENT = 11
SIGNS = (
    ("~", "an estimate"),
    ("≤", "an upper bound"),
    ("–", "missing, never 0; e gives the reason and the way to get it"),
    ("p95", "known only to lie in that range; n is the number of samples"),
    ("dim", "old, and shown with its age"),
)


def every_key() -> list[tuple[str, str]]:
    pages = [(page.key, f"{page.name}: {page.help}") for page in PAGES if page.key]
    return [*pages, *((key.shown, key.help) for key in KEYS)]


class Help(Page):
    def without_server(self, state: State, width: int, height: int) -> Panel:
        keys = [(key, text.replace("`", "")) for key, text in every_key()]
        rows = [*key_rows(keys, width, _INDENT), [], *key_rows(SIGNS, width, _INDENT)]
        return scrolled(state, Panel("Keys and signs", rows), height)
