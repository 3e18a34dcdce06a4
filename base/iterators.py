"""Items that are made only when they are wanted."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

T = TypeVar("T")


def with_next(items: Iterable[T]) -> Iterator[tuple[T, T | None]]:
    """Each item with the one that follows it, and the last with None."""
    return cast(Iterator[tuple[T, T | None]], itertools.pairwise(itertools.chain(items, [None])))


class LazyList(Sequence[T]):
    """Item `number` is `make(number)`. It cannot be sliced."""

    def __init__(self, length: int, make: Callable[[int], T]) -> None:
        self._numbers = range(length)
        self._make = make

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, number: Any) -> Any:
        return self._make(self._numbers[number])

    def __iter__(self) -> Iterator[T]:
        return map(self._make, self._numbers)
