"""Words in the form in which they are compared, so that a code is the same when typed, shown and spoken."""

import functools
import re
import unicodedata
from collections.abc import Callable

TERMS_VERSION = 1
"""Raise it when `terms` gives another result for the same text. The terms that are stored are then made again."""

UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Scripts without spaces, in which each character is a term."""
WORD = re.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+")
CHINESE_CHARACTER = re.compile(r"[\u3400-\u9fff]")
PLAIN_LETTERS = str.maketrans({"ł": "l", "ø": "o", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "'": "", "’": ""})

UP_TO_NINE = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TEENS = ["ten", "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"]
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
DIGITS_OF = {word: str(value) for value, word in enumerate(UP_TO_NINE + TEENS)}
DIGITS_OF |= {word: str(10 * tens) for tens, word in enumerate(TENS, start=2)}


def terms(text: str) -> list[str]:
    """The words, without case, accents or punctuation. `E-4417` is one term, and `forty-four` is `40` and `4`."""
    result = []
    for chunk in _normalised(text).split():
        words = WORD.findall(chunk)
        is_code = chunk.isascii() and any(map(str.isdigit, chunk))
        if is_code:
            result.append("".join(words))
        else:
            result += [DIGITS_OF.get(word, word) for word in words]
    return result


def pieces(text: str) -> list[str]:
    """What a term may be made of: words, and the runs of letters or digits in a code. A spoken number is one piece."""
    result: list[str] = []
    ends_in_spoken_number = False
    for word in WORD.findall(_normalised(text)):
        longer_number = _continued(result[-1], word) if ends_in_spoken_number else None
        ends_in_spoken_number = longer_number is not None or word in DIGITS_OF
        if longer_number is not None:
            result[-1] = longer_number
        elif word not in DIGITS_OF:
            result += re.findall(r"\d+|\D+", word)
        elif result[-1:] == ["double"]:
            result[-1] = DIGITS_OF[word] * 2
        else:
            result.append(DIGITS_OF[word])
    return result


def _continued(number: str, word: str) -> str | None:
    """The digits of a spoken number once `word` is added to it. None if the word is no part of it."""
    if word == "thousand":
        return number.lstrip("0") + "000"
    if word == "hundred":
        thousands, hundreds = number[:-3], number[-3:]
        return thousands + hundreds.lstrip("0") + "00"
    if word == "and" and number.endswith("00"):
        return number
    if word not in DIGITS_OF or number == "10":  # "Ten five" is two numbers.
        return None
    digits = DIGITS_OF[word]
    has_room = len(digits) < len(number) and number.endswith("0" * len(digits))
    return number[: -len(digits)] + digits if has_room else None


def _normalised(text: str) -> str:
    if not text.isascii():
        decomposed = unicodedata.normalize("NFKD", text)
        text = "".join(letter for letter in decomposed if not unicodedata.category(letter).startswith("M"))
        text = CHINESE_CHARACTER.sub(lambda match: _simplified(match[0]), text)
    return text.casefold().translate(PLAIN_LETTERS)


@functools.cache
def _simplified(character: str) -> str:
    """Each character is converted alone, so that it has the same form in a query as in any line."""
    convert = _chinese_converter()
    return convert(convert(character))  # A Simplified character, such as 么, may also be a variant of another.


@functools.cache
def _chinese_converter() -> Callable[[str], str]:
    """From Traditional Chinese, with Taiwan's variants, to Simplified."""
    import opencc

    return opencc.OpenCC("tw2s").convert
