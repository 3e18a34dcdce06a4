"""The weights that turn cosines into spans and probabilities. `python -m benchmarks calibrate` fits them."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).with_name("calibrations")
FALLBACK_ENCODER = "timm/vit_base_patch32_clip_224.openai"
"""An encoder that has no calibration borrows this one's weights."""

ABSENT = -50.0
"""The log-odds of something that is certainly not there."""
UNQUOTED = -8.0
"""The highest log-odds of a match that lacks the words which the query has in quotes."""

Features = dict[str, Any]
"""Numbers or arrays that broadcast together, by the names of their weights."""


@dataclass(frozen=True, eq=False)
class Calibration:
    weights: Mapping[str, Mapping[str, float]]
    """For each part, such as `span` or `picture`, the weight of each feature. docs/ranking.md explains them."""
    negative_prompts: np.ndarray | None = None
    """The vectors of general descriptions that a query competes with. None if the weights are another encoder's."""

    def weigh(self, part: str, features: Features) -> Any:
        """The weighted sum of the features."""
        return sum(weight * features[name] for name, weight in self.weights[part].items())

    def fingerprint(self) -> str:
        """A hash that changes with any weight or negative prompt."""
        prompts = b"" if self.negative_prompts is None else self.negative_prompts.tobytes()
        return hashlib.sha256(json.dumps(self.weights, sort_keys=True).encode() + prompts).hexdigest()

    @staticmethod
    def of(encoder: str) -> "Calibration":
        weights_file, prompts_file = _files(encoder)
        if not weights_file.exists():
            return dataclasses.replace(Calibration.of(FALLBACK_ENCODER), negative_prompts=None)
        weights = json.loads(weights_file.read_bytes())
        return Calibration(weights, np.load(prompts_file).astype(np.float32))

    def save(self, encoder: str) -> None:
        weights_file, prompts_file = _files(encoder)
        weights_file.write_text(json.dumps(self.weights, indent=2) + "\n", "utf-8")
        np.save(prompts_file, np.asarray(self.negative_prompts, np.float16))


def log_sigmoid(log_odds: Any) -> Any:
    """From log-odds to the log of the probability."""
    return -np.logaddexp(0, -log_odds)


def enforce_quotes(log_odds: np.ndarray, lacks_quoted_words: np.ndarray) -> np.ndarray:
    """Words in quotes are found only by those words. Other matches keep their order, far below."""
    return np.where(lacks_quoted_words, log_sigmoid(log_odds) + UNQUOTED, log_odds)


def _files(encoder: str) -> tuple[Path, Path]:
    name = encoder.replace("/", "--")
    return FOLDER / f"{name}.json", FOLDER / f"{name}.npy"
