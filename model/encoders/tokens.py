"""From texts to batches of tokens, without importing a model's library."""

import html
import string
from collections.abc import Callable, Sequence

import ftfy
import numpy as np

TOKENS_PER_BATCH = 1024
NO_PUNCTUATION = str.maketrans("_", " ", string.punctuation.replace("_", ""))


def cleaned(text: str, style: str | None) -> str:
    """`style` is open_clip's `clean`: `whitespace`, `lower` or `canonicalize`."""
    if not style:
        return text
    text = html.unescape(html.unescape(ftfy.fix_text(text)))
    if style == "canonicalize":
        text = text.translate(NO_PUNCTUATION)
    text = " ".join(text.split())
    return text if style == "whitespace" else text.lower()


def in_batches(
    rows: Sequence[Sequence[int]], run: Callable[[np.ndarray, np.ndarray], np.ndarray], width: int
) -> np.ndarray:
    """`run(ids, mask)` for each distinct row, among rows of about its length, so that little is padding."""
    longest_first = sorted({tuple(row) for row in rows}, key=len, reverse=True)
    vectors: dict[tuple[int, ...], np.ndarray] = {}
    start = 0
    while start < len(longest_first):
        length = len(longest_first[start])
        batch = longest_first[start : start + max(1, TOKENS_PER_BATCH // length)]
        ids = np.zeros((len(batch), length), np.int64)
        mask = np.zeros_like(ids)
        for index, row in enumerate(batch):
            ids[index, : len(row)] = row
            mask[index, : len(row)] = 1
        vectors.update(zip(batch, run(ids, mask), strict=True))
        start += len(batch)
    return np.array([vectors[tuple(row)] for row in rows], np.float32).reshape(-1, width)
