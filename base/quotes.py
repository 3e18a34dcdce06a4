"""The parts of a query that stand in quotation marks."""

import re

# A mark that is also an apostrophe or an inch sign opens only before a word, and closes only after one.
QUOTATION = re.compile(
    r"""(?<![0-9])"[^"]+" | “[^“”]+[”"] | ”[^“”]+” | „[^„“”]+[“”"]
      | «[^«»]+» | »[^«»]+« | ‹[^‹›]+› | 「[^「」]+」 | 『[^『』]+』
      | (?<![\w.,!?])['‘‚](?!\s|(?:s|n|em|til|cause|\d\ds?)\b) (?:[^'‘’]|(?<=\w)['’](?=\w))+ (?<!\s)['’‘](?!\w)""",
    re.VERBOSE,
)


def quoted(query: str) -> list[str]:
    """The phrases in quotation marks, without the marks."""
    return [match[0][1:-1].strip() for match in QUOTATION.finditer(query) if re.search(r"\w", match[0])]
