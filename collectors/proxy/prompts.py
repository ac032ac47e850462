"""A request's prompt, as parts in the order in which a server reads them, each reduced to keyed hashes."""

import hashlib
import json
import re
import secrets
from collections.abc import Iterator
from typing import Any

from phasetop.collectors.readings.records import Private

BLOCK = 64  # characters: a change is placed to within this
_DIGEST = 8
_KEY = secrets.token_bytes(16)  # so that a hash cannot be checked against a guess outside this process
_ROLES = ("system", "developer", "user", "assistant", "tool")
_MEDIA = ("image", "image_url", "input_image", "input_audio", "file", "input_file", "document")
# Clients move or drop these from turn to turn, and templates leave them out.
_NOT_RENDERED = ("cache_control", "id", "status", "signature")
# A cut depends on the text beside it and not on its position, so text that has moved gives the same pieces.
_PIECE = re.compile(r".{32,256}?(?:[ent.,;] |[\n\u3001\u3002\uff0c])|.{1,256}", re.DOTALL)
_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]{1,3}|\w+|[^\w\s]+")
_THOUGHT = re.compile(r"\A.*</think>", re.DOTALL)  # many templates drop it from earlier turns


class Part(Private, frozen=True):
    at: str  # as the request names it: messages[N], tools[N], system, input[N] or prompt
    role: str | None
    length: int
    blocks: bytes  # one hash for each block of its text
    text: str | None = None  # only under --show-text

    def same_as(self, other: "Part") -> bool:
        return self.role == other.role and self.blocks == other.blocks

    def shared_start(self, other: "Part") -> int:
        """Characters, in whole blocks."""
        if self.role != other.role:
            return 0
        ours, theirs = memoryview(self.blocks).cast("Q"), memoryview(other.blocks).cast("Q")
        differing = (index for index, (one, another) in enumerate(zip(ours, theirs, strict=False)) if one != another)
        return min(next(differing, min(len(ours), len(theirs))) * BLOCK, self.length, other.length)


class Prompt(Private, frozen=True):
    parts: tuple[Part, ...]
    length: int  # characters
    pieces: frozenset[bytes]
    words: int  # in what every template renders. A tokenizer makes at least about as many tokens


def read_prompt(body: dict[str, Any], keep_text: bool) -> Prompt | None:
    texts = list(_parts_of(body))
    if not any(text for _, _, text in texts):
        return None
    parts = tuple(
        Part(at, role, len(text), _hashed_blocks(text), text if keep_text else None) for at, role, text in texts
    )
    pieces = frozenset(_hashed(piece) for _, _, text in texts for piece in _PIECE.findall(text))
    rendered = (
        _THOUGHT.sub("", text) if role == "assistant" else text for at, role, text in texts if "tools" not in at
    )
    return Prompt(parts, sum(part.length for part in parts), pieces, sum(len(_WORD.findall(each)) for each in rendered))


def _hashed(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=_DIGEST, key=_KEY).digest()


def _hashed_blocks(text: str) -> bytes:
    return b"".join(_hashed(text[start : start + BLOCK]) for start in range(0, len(text), BLOCK))


def _parts_of(body: dict[str, Any]) -> Iterator[tuple[str, str | None, str]]:
    """Most templates put the system text first, then the tools, then the conversation."""
    if system := body.get("system") or body.get("instructions"):
        yield "system", None, _text_of(system)
    name = "messages" if "messages" in body else "input"
    listed = body.get(name)
    messages = [_message(f"{name}[{index}]", each) for index, each in enumerate(_listed(listed))]
    leading = next((index for index, each in enumerate(messages) if each[1] not in _ROLES[:2]), len(messages))
    yield from messages[:leading]
    yield from ((f"tools[{index}]", None, _as_json(each)) for index, each in enumerate(_listed(body.get("tools"))))
    yield from messages[leading:]
    if plain := listed if isinstance(listed, str) else body.get("prompt") or body.get("input_prefix"):
        yield "prompt", None, _text_of(plain)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _message(at: str, message: Any) -> tuple[str, str | None, str]:
    if not isinstance(message, dict) or "role" not in message:  # such as a function's call or output
        return at, None, _text_of(message)
    role = message["role"] if message["role"] in _ROLES else None
    calls = "".join(_as_json(call) for call in _listed(message.get("tool_calls")))
    pictures = "".join(_hashed(str(each)).hex() for each in _listed(message.get("images")))
    return at, role, _text_of(message.get("content")) + calls + pictures


def _text_of(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        return "".join(map(_text_of, content))
    if not isinstance(content, dict):
        return f" {content}"  # a token's id
    if content.get("type") in _MEDIA:  # its bytes are no characters of the prompt
        return _hashed(_as_json(content)).hex()
    if content.get("type") in ("thinking", "redacted_thinking", "reasoning"):
        return ""
    inner = next((content[key] for key in ("text", "content", "output") if key in content), None)
    return _as_json(content) if inner is None else _text_of(inner)


def _as_json(value: Any) -> str:
    """Keys keep their order, as they do in a template."""
    kept = {key: each for key, each in value.items() if key not in _NOT_RENDERED} if isinstance(value, dict) else value
    return json.dumps(kept, ensure_ascii=False)
