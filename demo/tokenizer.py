"""A stand-in tokenizer that cuts English into about as many pieces as a real one."""

import re
from collections.abc import Iterable
from zlib import crc32

_PIECE = re.compile(r"<\|\w{1,20}\|>| ?[^\W\d]{1,8}| ?\d{1,3}| ?\S|\s{1,8}")
_VOCABULARY = 128000
_PREAMBLE = "<|begin|><|role|>system<|text|>\n\nYou are a simulated model. Answer as well as you can.<|end|>"


def pieces(text: str) -> list[str]:
    """Joined, they give the text back."""
    return _PIECE.findall(text)


def token_ids(text_pieces: Iterable[str]) -> list[int]:
    return [crc32(piece.encode(errors="replace")) % _VOCABULARY for piece in text_pieces]


def chat_prompt(messages: Iterable[tuple[str, str]]) -> str:
    """The chat template, applied to pairs of role and text."""
    turns = "".join(f"<|role|>{role}<|text|>\n\n{text}<|end|>" for role, text in messages)
    return f"{_PREAMBLE}{turns}<|role|>assistant<|text|>\n\n"
