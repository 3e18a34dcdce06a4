"""How a stage binds a scope that has a row for each sample."""

from collections.abc import Sequence

from ..engine.dataset import Scope
from ..engine.demand import BLOCKED, PENDING, Demand


def bind_samples(demand: Demand, scope: Scope, keys: Sequence[str]) -> str:
    """Record the keys of all of the scope's samples, and return the one to bind it to: that of the first.

    While any sample waits for its input, the scope stays unbound, so that the stage comes back to it.
    """
    if len(keys) > 1:
        demand.details[scope] = [None if key in (PENDING, BLOCKED) else key for key in keys]
    return PENDING if PENDING in keys else keys[0]


def sample_keys(demand: Demand, scope: Scope, count: int) -> list[str]:
    """The key of each of the scope's `count` samples. One that is not known is `PENDING` or `BLOCKED`."""
    first = demand.keys[scope]
    if count == 1:
        return [first]
    unknown = PENDING if first == PENDING else BLOCKED
    return [key or unknown for key in demand.details[scope]]
