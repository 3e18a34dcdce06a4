"""A query as the Retriever takes it."""

from dataclasses import dataclass

from .arrays import QueryArrays


@dataclass(frozen=True, eq=False)
class Question:
    text: str
    """Empty if there is only an example to go by."""
    events: list[str]
    """The events that it states, in order. They have a row each in `arrays.texts` and `arrays.sentences`."""
    arrays: QueryArrays
    is_like: bool = False
    """Whether the prior is a picture or a clip that the moment must look like."""
