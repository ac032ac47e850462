"""What the simulated model says: right answers to the usual sanity questions, and else news from a harbour town."""

import re
from collections.abc import Iterator
from random import Random

from phasetop.demo.tokenizer import pieces

_QUESTION_CHARACTERS = 400  # a question comes at the end, and a long passage before it may mention anything
_CAPITAL = re.compile(r"capital (?:city )?of France|France's capital", re.IGNORECASE)
_ASKS_FOR_WORD = re.compile(r"\b(?:echo|repeat|say|reply|respond|answer|write|copy)\b[^.?!]*\bword\b", re.IGNORECASE)
# Where the word stands, the surest sign first: in quotes, after a colon, after "word".
_WORD_PLACES = (r"""[\s:]["'`\u201c]([\w-]+)[.]?["'`\u201d]""", r":\s*([\w-]+)", r"\bword\s+([\w-]+)")

_WHEN = (
    "At dawn, Before noon, On Fridays, Last winter, By evening, After the storm, Each spring, Now and then, "
    "At low tide, Some years ago, Once again, In October, That night, Until recently, On market days, Later on"
).split(", ")
_WHO = (
    "the ferryman, a baker, our neighbour, the harbour master, an apprentice, the doctor, a visitor, my aunt, "
    "the schoolteacher, a young pilot, the miller, an old sailor, the postwoman, a carpenter, the mayor, her brother"
).split(", ")
_DID = (
    "repaired, painted, measured, borrowed, carried, inspected, sketched, sold, found, polished, weighed, "
    "described, moved, admired, hid, returned, ordered, cleaned, forgot, wrapped"
).split(", ")
_WHAT = (
    "a brass lantern, the tide tables, two oak barrels, a torn sail, the church clock, some copper wire, an anchor, "
    "a crate of pears, the blue door, three ladders, a weather vane, the spare oars, an iron stove, a sea chart"
).split(", ")
_WHERE = (
    "near the quay, behind the mill, at home, beside the canal, under the bridge, outside the inn, in the square, "
    "by the lighthouse, up the hill, across the bay, in the boatyard, on the pier, at the station"
).split(", ")
_WHY = (
    "because rain was coming, while gulls circled, although nobody had asked, before the boats left, "
    "as the fog lifted, since trade was slow, when the bells rang, and then went fishing, but told no one, "
    "so the work could start, while children watched, and was glad of it"
).split(", ")


def short_answer(question: str) -> list[str]:
    """The tokens that answer a sanity question; none for any other prompt."""
    question = question[-_QUESTION_CHARACTERS:]
    answers = ["The capital of France is Paris."] if _CAPITAL.search(question) else []
    if asked := _ASKS_FOR_WORD.search(question):
        found = (re.search(place, question[asked.start() :]) for place in _WORD_PLACES)
        answers += [word[1] for word in found if word][:1]
    return pieces(" ".join(answers))


def prose(random: Random) -> Iterator[str]:
    """Tokens without end."""
    while True:
        clause = " ".join(random.choice(choices) for choices in (_WHO, _DID, _WHAT))
        if random.random() < 0.6:
            clause += f" {random.choice(_WHERE)}"
        if random.random() < 0.5:
            clause += f", {random.choice(_WHY)}"
        sentence = f"{random.choice(_WHEN)} {clause}" if random.random() < 0.5 else clause.capitalize()
        yield from pieces(f" {sentence}.")
