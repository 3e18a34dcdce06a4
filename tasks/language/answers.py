"""Reads a language model's answers. An unusable answer fails its row, which a later run tries again."""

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
    """The log-odds of "Yes" against "No"."""
    if not top:
        message = "the server gives no log-probabilities, which the scores so far came from; mend it"
        message += ", or set language.scoring=generated"
        raise RowError("no log-probabilities", message, permanent=False)
    tokens = [token.strip().lower() for token, _ in top]
    probabilities = [math.exp(max(-30.0, logprob or 0.0)) for _, logprob in top]

    def probability_of(word: str) -> float:
        return sum([probability for token, probability in zip(tokens, probabilities, strict=True) if token == word])

    yes = probability_of("yes")
    no = probability_of("no")
    likeliest = tokens[probabilities.index(max(probabilities))]
    starts_thinking = likeliest in ("<", "<th") or THOUGHT.match(likeliest)
    if starts_thinking or yes + no == 0:
        raise _not_an_answer(f"starts with {likeliest!r}, not with Yes or No")
    # An answer that is not listed is taken to be half as likely as the least likely token that is.
    unlisted = min(probabilities) / 2
    log_odds = math.log(yes or unlisted) - math.log(no or unlisted)
    return max(LEAST_LOG_ODDS, min(30.0, log_odds))


def written_score(text: str) -> float:
    """From JSON such as `{"score": 0.3}`. A server that ignores the schema may put words or a code fence around it."""
    if THOUGHT.match(text):
        raise _not_an_answer("thinks before it answers")
    match = WRITTEN_SCORE.search(text)
    if not match or float(match[1]) > 1:
        raise _not_an_answer(f"wrote {text[:40]!r}, not a score from 0 to 1")
    return float(match[1])


def prose(choice: dict[str, Any]) -> str:
    """The answer's text. One that ran out of tokens ends at its last full stop, if it has one."""
    text = " ".join(choice["text"].split())
    ran_out = choice["finish_reason"] == "length"
    if THOUGHT.match(text) or (ran_out and not text):  # A server may leave the thought out of the text.
        raise _not_an_answer("thinks before it answers")
    if ran_out and "." in text:
        return text[: text.rindex(".") + 1]
    return text


def _not_an_answer(fault: str) -> RowError:
    advice = "turn its thinking off on the server, or set language.model to an instruct model"
    return RowError(NOT_AN_ANSWER, f"the model {fault}; {advice}", permanent=False)
