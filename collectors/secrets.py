"""The secrets that phasetop was given, and the one function that takes them out of text.

`redact` is called at two gates: `plain_text`, which all text from outside passes on its way to the screen, the JSON
and recordings, and the standard streams. The table is global because an error can quote anything, from anywhere.
"""

import base64
import functools
import html
import json
import re
from urllib.parse import quote

HIDDEN = "***"
# A secret that is shorter than this, or a common word, is hidden only after a word such as "key". Servers that want no
# key are given one like `ollama`, and hiding that everywhere would garble true output.
_SHORTEST_UNIQUE = 6
_COMMON_WORDS = frozenset(
    "llama.cpp llama-cpp llamacpp lmdeploy localhost ollama openai password phasetop prometheus secret server "
    "sglang trtllm".split()
)
_INTRODUCTION = r"(?i:bearer|key|token|password|provided)\\?[\"']?[ :=]+\\?[\"']?"
# The shapes of the keys that OpenAI, Hugging Face and NVIDIA hand out, and that most gateways copy.
_KEY_SHAPE = re.compile(r"(?<![\w-])(?:sk-|hf_|nvapi-)[\w-]{16,}", re.ASCII)
# In each, the first group stays and the rest is hidden.
_ALWAYS = (
    r"(://)[^\s/\"'@:]*:[^\s\"']{0,500}(?=@[\w\[])",  # the login of a URL
    r"((?i:(?:api|prometheus)[_-]?key|[?&]key|\btoken|_token|password)=)[^\s\"'&\\]+",
    f"(){_KEY_SHAPE.pattern}",
)

_known: set[str] = set()  # each spelling of each secret


def keep_secret(secret: str | None) -> None:
    """From now on `redact` hides it, also as a URL, a web page, JSON or a traceback would spell it."""
    if secret:
        in_url = quote(secret, safe="", errors="replace")
        _known.update((secret, in_url, html.escape(secret), json.dumps(secret)[1:-1], repr(secret)[1:-1]))


def is_secret(word: str) -> bool:
    """Whether the whole word is a known secret that could be nothing else, or has the shape of a key."""
    return bool(_KEY_SHAPE.fullmatch(word)) or (word in _known and _is_unique(word) and not word.isalpha())


def keep_login_secret(user: str, password: str) -> None:
    """A name with no password is a token."""
    keep_secret(password or user)
    keep_secret(basic_token(user, password).rstrip("="))
    if password:
        keep_secret(f"{user}:{password}")


def basic_token(user: str, password: str) -> str:
    """A login as HTTP's Basic scheme sends it."""
    return base64.b64encode(f"{user}:{password}".encode(errors="replace")).decode()


def forget_secrets() -> None:
    _known.clear()


def redact(text: str) -> str:
    """`text` without the known secrets, and without what has the shape of one."""
    # Nearly all text holds none, and looking for substrings takes a hundredth of the pattern's time.
    if not any(sign in text for sign in ("@", "=", "sk-", "hf_", "nvapi-", *_known)):
        return text
    return _pattern(frozenset(_known)).sub(lambda found: found[found.lastindex or 0] + HIDDEN, text)


@functools.lru_cache(maxsize=1)
def _pattern(secrets: frozenset[str]) -> re.Pattern[str]:
    longest_first = sorted(secrets, key=len, reverse=True)
    return re.compile("|".join((*_ALWAYS, *map(_pattern_of, longest_first))))


def _is_unique(secret: str) -> bool:
    return len(secret) >= _SHORTEST_UNIQUE and secret.lower() not in _COMMON_WORDS


def _pattern_of(secret: str) -> str:
    literal = re.escape(secret)
    if not _is_unique(secret):
        return rf"({_INTRODUCTION}){literal}(?![\w-])"
    if secret.isdecimal():  # not as a part of a figure
        return rf"()(?<![\d.]){literal}(?!\.?\d)"
    if re.fullmatch(r"[a-z_]+", secret):  # not in a key of phasetop's JSON, which scripts depend on
        return rf'(){literal}(?!\w*": )'
    return f"(){literal}"
