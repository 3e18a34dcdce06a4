"""How many occurrences of a recurring person or thing `--all` finds: from words, from a frame, and after marks."""

from collections import defaultdict
from pathlib import Path

from mamba_vmr.search import Hit, Library

from .labelled import HALVES, Search, searches
from .measure import report
from .ranking import percent, span_of

HITS_SEEN = 24
"""As many as the page shows at first."""


def main(work: Path) -> None:
    for half, videos in HALVES.items():
        library = Library(work / "workspace")
        library.add(*videos)
        shares = defaultdict(list)
        for search in searches(half, "recurring"):
            right, wrong = first_marks(library, search)
            hits_by_way = {
                "words": library.search(search.query, all=True),
                "one right frame": library.search("", like=right[0], all=True),
                "words and one right frame": library.search(search.query, like=right[0], all=True),
                "words, two right and two wrong": library.search(search.query, like=right, unlike=wrong, all=True),
            }
            for way, hits in hits_by_way.items():
                spans = [span_of(hit) for hit in hits]
                covered = percent([any(span.is_right([true]) for span in spans) for true in search.truth])
                are_right = percent([span.is_right(search.truth) for span in spans] or [True])
                shares[way].append((covered, are_right))
        for way, pairs in shares.items():
            covered, are_right = (sum(column) / len(pairs) for column in zip(*pairs, strict=True))
            report(f"{half}, {way}", things=len(pairs), occurrences_covered=covered, hits_right=are_right)


def first_marks(library: Library, search: Search) -> tuple[list[Hit], list[Hit]]:
    """The first two hits whose picture, as their cards show it, is right, and the first two whose picture is wrong."""
    right, wrong = [], []
    for hit in library.search(search.query, HITS_SEEN):
        is_right = any(hit.video == true.video and true.start_s <= hit.at_s <= true.end_s for true in search.truth)
        (right if is_right else wrong).append(hit)
    return right[:2], wrong[:2]
