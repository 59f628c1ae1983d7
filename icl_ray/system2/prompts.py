"""Putting class names into a question, and finding one in the answer."""

import re
from collections.abc import Sequence

NO_ANSWER = -1


def spoken(name: str) -> str:
    """A class name as words on one line."""
    return " ".join(name.replace("_", " ").split()) or name


def question(names: Sequence[str]) -> str:
    return f"Which one of these does the image show: {', '.join(names)}? Answer with that name only."


def read_answer(answer: str, names: Sequence[str]) -> int:
    """The index of the one name that the answer holds as whole words. Longer names are looked for first."""
    text, found = spoken(answer).casefold(), []
    for index in sorted(range(len(names)), key=lambda index: -len(names[index])):
        text, count = re.subn(rf"(?<!\w){re.escape(names[index].casefold())}(?!\w)", "|", text)
        if count:
            found.append(index)
    return found[0] if len(found) == 1 else NO_ANSWER
