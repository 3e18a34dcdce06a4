"""What each render profile may change."""

import dataclasses
import functools
import tomllib
from collections.abc import Sequence
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Profile:
    warm_steps: int = 0
    """The transformer's blocks run on each of this many first steps."""
    block_interval: int = 1
    """After those, they run on one step in this many, and on the last. The other steps reuse their last result."""
    guided_share: float = 1.0
    """Guidance runs on this share of the steps, from the first."""
    fp8: bool = False
    timesteps: Sequence[int] = ()
    """If given, the adapter is loaded and takes these steps."""
    square: bool = False
    """Decode only the middle square, if that is all that the encoder looks at, as with CLIP."""

    @property
    def identity(self) -> dict:
        """What a render's key hashes. Profiles no longer have a `frame_scale`, but stored keys include it."""
        return dataclasses.asdict(self) | {"frame_scale": 1.0}

    def runs_blocks(self, step: int, steps: int) -> bool:
        return step < self.warm_steps or step == steps - 1 or (step - self.warm_steps) % self.block_interval == 0

    def is_guided(self, step: int, steps: int) -> bool:
        return step < self.guided_share * steps

    def passes(self, steps: int) -> int:
        """Passes through the transformer's blocks for one clip."""
        steps = len(self.timesteps) or steps
        return sum(1 + self.is_guided(step, steps) for step in range(steps) if self.runs_blocks(step, steps))


@functools.cache
def profiles() -> dict[str, Profile]:
    listed = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return {name: Profile(**values) for name, values in listed.items()}
