"""Looks one item ahead in a stream."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar, cast

T = TypeVar("T")


def with_next(items: Iterable[T]) -> Iterator[tuple[T, T | None]]:
    """Each item with the one that follows it, and the last with None."""
    return cast(Iterator[tuple[T, T | None]], itertools.pairwise(itertools.chain(items, [None])))
