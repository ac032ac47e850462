"""The pages. The keys that open them, the footer, the help page and the manual follow from this table."""

import functools
import pkgutil

from msgspec import Struct

from phasetop.widgets.pages.page import Page


class PageRow(Struct, frozen=True):
    name: str  # of its file too; its class is that name with a capital
    key: str | None
    help: str
    bound_to: str | None = None  # Textual's names of its keys, where they are not just `key`


PAGES = (
    PageRow("overview", None, "the headline figures, and the verdict"),
    PageRow("fleet", "f", "every server and replica in one table"),
    PageRow("requests", "r", "each request: its client, wait, prefill and decode"),
    PageRow("diagnosis", "d", "why it is slow, what to change, and what could not be checked"),
    PageRow("hardware", "h", "every GPU and the CPU, with their history"),
    PageRow("probe", "p", "send calibrated prompts, and time the replies"),
    PageRow("explain", "e", "what each figure and finding means"),
    PageRow("help", "?", "the keys and the signs", "question_mark,f1"),
)


@functools.cache
def page_named(name: str) -> Page:
    """A page is imported when it is first shown: most runs never read the glossary, or probe."""
    page: Page = pkgutil.resolve_name(f"{__package__}.{name}:{name.capitalize()}")()
    return page
