"""What the wording of an English query tells that no frame can."""

import enum
import re


class Place(enum.IntEnum):
    """Where in its video a query says that the moment lies."""

    START = -1
    ANYWHERE = 0
    END = 1


def _place_pattern(adjectives: str, noun: str, ends: str, verbs: str) -> re.Pattern[str]:
    video = r"(?:the|this)\ (?:video|clip|film|movie|episode|talk|lecture|recording)"
    clause_ends = r"(?=[,.;]|$|\ (?:an?|the|he|she|they|we|there)\b)"
    return re.compile(
        rf"""\b(?:
              (?:{adjectives})\ (?:credits?|titles?|shot|scene|sequence|logo|slide)  # the opening titles
            | {noun}                                                                 # an intro
            | (?:at|in|near|towards?)\ the\ (?:very\ )?(?:{ends})
              (?: \ of\ {video} | {clause_ends} )                                    # at the start of the film
            | {video}\ (?:{verbs})s                                                  # the video begins
            | to\ (?:{verbs})\ {video}                                               # to open the talk
        )\b""",
        re.IGNORECASE | re.VERBOSE,
    )


AT_START = _place_pattern(adjectives="opening|first", noun="intro", ends="start|beginning", verbs="start|begin|open")
AT_END = _place_pattern(adjectives="closing|end|ending|final|last", noun="outro", ends="end", verbs="end|close")


def stated_place(text: str) -> Place:
    """Only a place in the video counts: "at the end of the film" does, and "at the end of a pier" does not."""
    names_start = bool(AT_START.search(text))
    names_end = bool(AT_END.search(text))
    if names_start == names_end:
        return Place.ANYWHERE
    return Place.START if names_start else Place.END
