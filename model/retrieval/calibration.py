"""The weights that turn cosines into spans and probabilities. `python -m benchmarks calibrate` fits them."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).with_name("calibrations")
STAND_IN = "timm/vit_base_patch32_clip_224.openai"
"""An encoder that has no calibration borrows this one's weights."""

Features = dict[str, Any]
"""Numbers or arrays that broadcast together, by the names of their weights."""


@dataclass(frozen=True, eq=False)
class Calibration:
    weights: Mapping[str, Mapping[str, float]]
    """For `span`, `gap`, `hit` and each kind of evidence, the weight of each feature. docs/ranking.md explains them."""
    rivals: np.ndarray | None = None
    """The vectors of the descriptions that a query competes with. None if the weights are another encoder's."""

    def weigh(self, part: str, features: Features) -> Any:
        return sum(weight * features[name] for name, weight in self.weights[part].items())

    @staticmethod
    def of(encoder: str) -> "Calibration":
        weights, rivals = _files(encoder)
        if not weights.exists():
            return dataclasses.replace(Calibration.of(STAND_IN), rivals=None)
        return Calibration(json.loads(weights.read_bytes()), np.load(rivals).astype(np.float32))

    def save(self, encoder: str) -> None:
        weights, rivals = _files(encoder)
        weights.write_text(json.dumps(self.weights, indent=2) + "\n")
        np.save(rivals, np.asarray(self.rivals, np.float16))


def log_chance(odds: Any) -> Any:
    """From log-odds to the log of the probability."""
    return -np.logaddexp(0, -odds)


def _files(encoder: str) -> tuple[Path, Path]:
    name = encoder.replace("/", "--")
    return FOLDER / f"{name}.json", FOLDER / f"{name}.npy"
