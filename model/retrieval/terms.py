"""Words in the form in which they are compared, so that a code is the same when typed, shown and spoken."""

import re
import unicodedata

UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Scripts without spaces, in which each character is a term."""
WORD = re.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+")
SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
NUMBERS = {word: str(value) for value, word in enumerate(f"{SMALL} seventeen eighteen nineteen".split())}
NUMBERS |= {word: f"{n}0" for n, word in enumerate(["twenty", "thirty", "forty", "fifty", "sixty"], 2)}
NUMBERS |= {"seventy": "70", "eighty": "80", "ninety": "90"}
PLACES = {"hundred": "00", "thousand": "000"}
LETTERS = str.maketrans({"ł": "l", "ø": "o", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "'": "", "’": ""})


def terms(text: str) -> list[str]:
    """Without case, accents or punctuation. `E-4417` is one term, and `forty-four` is `40` and `4`."""
    found = []
    for chunk in _plain(text).split():
        words = WORD.findall(chunk)
        is_code = chunk.isascii() and any(map(str.isdigit, chunk))
        found += ["".join(words)] if is_code else [NUMBERS.get(word, word) for word in words]
    return found


def parts(text: str) -> list[str]:
    """What a term may be made of: words, and the runs of letters or digits in a code. A spoken number is one part."""
    found: list[str] = []
    open_number = ""  # The last part, if it was spelled out and more words may complete it.
    for word in WORD.findall(_plain(text)):
        digits = NUMBERS.get(word, "")
        if open_number and word in PLACES:
            thousands = open_number[:-3] if word == "hundred" else ""
            found[-1] = thousands + open_number[len(thousands) :].lstrip("0") + PLACES[word]
        elif (
            digits
            and open_number.endswith("0" * len(digits))
            and len(digits) < len(open_number)
            and open_number != "10"
        ):
            found[-1] = open_number[: -len(digits)] + digits
        elif digits and found[-1:] == ["double"]:
            found[-1] = 2 * digits
        elif word == "and" and open_number.endswith("00"):
            continue
        else:
            found += re.findall(r"\d+|\D+", digits or word)
        open_number = found[-1] if digits or (open_number and word in PLACES) else ""
    return found


def _plain(text: str) -> str:
    if not text.isascii():
        text = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.category(c).startswith("M"))
    return text.casefold().translate(LETTERS)
