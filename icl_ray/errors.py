"""Failures that the user can act on. The command line shows them as one line, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class UserError(ValueError):
    """Bad settings or input. The message names the cause."""


class RunFailed(RuntimeError):
    """A run ended in an error on its worker."""


class IncompleteRun(RuntimeError):
    """System 1 finished and was recorded, but System 2 did not answer. Running again asks only what is missing."""

    def __init__(self, result: dict[str, Any]) -> None:
        super().__init__(
            f"System 2 did not answer ({result['error']}). System 1's results are kept; run again to finish."
        )
        self.result = result


def nearest(word: str, choices: Iterable[str]) -> str:
    """The end of an error message that offers the closest valid choice."""
    matches = get_close_matches(word, list(choices), n=1, cutoff=0)
    return f"did you mean {matches[0]!r}?" if matches else "there is nothing to choose from"


def cause(error: BaseException) -> str:
    """An exception as one line."""
    text = " ".join(str(error).split())
    return text if isinstance(error, UserError) else f"{type(error).__name__}: {text}"
