"""The secrets that phasetop was given, and the one function that takes them out of text.

`redact` is called at two gates: `plain_text`, which all text from outside passes on its way to the screen, the JSON
and recordings, and the standard streams. The table is global because an error can quote anything, from anywhere.
"""

import base64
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
KEY_SHAPE = re.compile(r"(?<![\w-])(?:sk-|hf_|nvapi-)[\w-]{16,}", re.ASCII)
# In each, the first group stays and the rest is hidden.
_ALWAYS = (
    r"(://)[^\s/\"'@:]*:[^\s\"']{0,500}(?=@[\w\[])",  # the login of a URL
    r"(\b(?i:(?:api|prometheus)[_-]?key|token|password)=)[^\s\"'&\\]+",
    f"(){KEY_SHAPE.pattern}",
)

_known: dict[str, str] = {}  # each spelling of each secret, and its pattern
_pattern: re.Pattern[str] | None = None


def keep_secret(secret: str | None) -> None:
    """From now on `redact` hides it, also as a URL, JSON or a traceback would spell it."""
    global _pattern
    if not secret or secret in _known:
        return
    for spelling in (secret, quote(secret, safe="", errors="replace"), json.dumps(secret)[1:-1], repr(secret)[1:-1]):
        _known[spelling] = _pattern_of(spelling)
    _pattern = None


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
    global _pattern
    _known.clear()
    _pattern = None


def redact(text: str) -> str:
    """`text` without the known secrets, and without what has the shape of one."""
    if not _may_hold_one(text):
        return text
    global _pattern
    pattern = _pattern
    if pattern is None:
        longest_first = [_known[secret] for secret in sorted(_known, key=len, reverse=True)]
        pattern = _pattern = re.compile("|".join((*_ALWAYS, *longest_first)))
    return pattern.sub(lambda found: found[found.lastindex or 0] + HIDDEN, text)


def _may_hold_one(text: str) -> bool:
    """Nearly all text holds none, and looking for substrings takes a hundredth of the pattern's time."""
    return any(sign in text for sign in ("@", "=", "sk-", "hf_", "nvapi-", *_known))


def _pattern_of(secret: str) -> str:
    literal = re.escape(secret)
    if len(secret) < _SHORTEST_UNIQUE or secret.lower() in _COMMON_WORDS:
        return rf"({_INTRODUCTION}){literal}(?!\w)"
    if secret.isdecimal():  # not as a part of a figure
        return rf"()(?<![\d.]){literal}(?!\.?\d)"
    return f"(){literal}"
