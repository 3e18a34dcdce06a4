"""Each command from start to exit, on Charades with everything stored, against Python importing torch."""

import sys
from pathlib import Path

from .inputs import DATASETS
from .measure import COMMAND, process, real_data, report, seconds


def main(work: Path) -> None:
    config, predictions = work / "charades.toml", work / "charades.jsonl"
    paths = "".join(f"{key} = '{real_data() / 'charades' / file}'\n" for key, file in DATASETS["charades"].items())
    config.write_text(f"[dataset]\nname = 'charades'\nclip_seconds = 1.0\n{paths}")
    place = ["--workspace", work / "commands"]
    commands = [
        ["--help"],
        ["run", config, *place],
        ["run", config, "--set", "model.preset=zero-shot", "--name", "untrained", *place],
        ["plan", config, *place],
        ["plan", config, "--set", "language.threshold=0.4", "--try", 20, *place],
        ["diff", "untrained", *place],
        ["show", "--out", work / "show.html", *place],
        ["controls", config, *place],
        ["pin", "untrained", *place],
        ["unpin", *place],
        ["predict", config, "--out", predictions, *place],
        ["score", real_data() / "charades/val.txt", predictions],
        ["sql", "SELECT count(*) FROM predictions", *place],
        ["gc", *place],
        ["report", config, "--out", work / "report.html", *place],
    ]
    baseline = seconds(lambda: process(sys.executable, "-c", "import torch"))
    for command in commands:
        took = seconds(lambda: process(COMMAND, *command))  # noqa: B023
        report(
            " ".join(word for word in command if isinstance(word, str) and word != "--workspace"),
            seconds=took,
            torch_imports=took / baseline,
        )
