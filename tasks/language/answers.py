"""Reads a language model's answers. One that is no answer fails its row, until the server is set up otherwise."""

import math
import re
from typing import Any

import numpy as np

from ...base.errors import RowError

Tokens = list[tuple[str, float]]
"""The likeliest first tokens of an answer, with their log-probabilities."""

THOUGHT = re.compile(r"\s*(?:<think|<\|channel\|>|\[THINK\])", re.IGNORECASE)
WRITTEN_SCORE = re.compile(r'"score"\s*:\s*(\d+(?:\.\d+)?)')
NOT_AN_ANSWER = "not an answer"
LEAST_LOG_ODDS = -29.0
UNANSWERED = np.float32(1 / (1 + math.exp(30)))
"""The score that release 0.1 stored for a line without an answer. `LEAST_LOG_ODDS` keeps real scores apart from it."""


def yes_log_odds(top: Tokens) -> float:
    """Of "Yes" against "No". An answer that is not listed is half as likely as the last one listed, at most."""
    if not top:
        message = "the server gives no log-probabilities, which the scores so far came from; mend it"
        message += ", or set language.scoring=generated"
        raise RowError("no log-probabilities", message, permanent=False)
    chances = [(token.strip().lower(), math.exp(max(-30.0, logprob or 0.0))) for token, logprob in top]
    yes, no = (sum([chance for token, chance in chances if token == word]) for word in ("yes", "no"))
    first = max(chances, key=lambda entry: entry[1])[0]
    if first in ("<", "<th") or THOUGHT.match(first) or not yes + no:
        raise _not_an_answer(f"starts with {first!r}, not with Yes or No")
    unlisted = min([chance for _, chance in chances]) / 2
    return max(LEAST_LOG_ODDS, min(30.0, math.log(yes or unlisted) - math.log(no or unlisted)))


def written_score(text: str) -> float:
    """From JSON such as `{"score": 0.3}`. A server that ignores the schema may put words or a code fence around it."""
    if THOUGHT.match(text):
        raise _not_an_answer("thinks before it answers")
    match = WRITTEN_SCORE.search(text)
    if not match or float(match[1]) > 1:
        raise _not_an_answer(f"wrote {text[:40]!r}, not a score from 0 to 1")
    return float(match[1])


def prose(choice: dict[str, Any]) -> str:
    """An answer that ran out of tokens ends at its last full stop."""
    text, cut = " ".join(choice["text"].split()), choice["finish_reason"] == "length"
    if THOUGHT.match(text) or (cut and not text):  # A server may leave the thought out of the text.
        raise _not_an_answer("thinks before it answers")
    return text[: text.rfind(".") + 1] or text if cut else text


def _not_an_answer(fault: str) -> RowError:
    cure = "turn its thinking off on the server, or set language.model to an instruct model"
    return RowError(NOT_AN_ANSWER, f"the model {fault}; {cure}", permanent=False)
