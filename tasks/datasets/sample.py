"""Draws the demo's data set: short cartoons with subtitles, and queries about them."""

import itertools
import json
import math
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ...media.write import to_mp4
from ...storage.files import write_atomically

RATE, SIZE = 8, (384, 216)
SKY, GRASS, NIGHT = "#9bd4f5", "#5cb85c", "#101a3c"


def _star(x: float, y: float, radius: float) -> list[float]:
    corners = ((radius * (0.4 if step % 2 else 1), math.pi * step / 5) for step in range(10))
    return [value for reach, turn in corners for value in (x + reach * math.sin(turn), y - reach * math.cos(turn))]


# For each scene: the sky, the ground, the subject's travel, its shapes, a line that is spoken and a paraphrase of it.
SCENES = {
    "a red car drives along the road": (
        SKY, "#555555", (90, 0),
        [("rectangle", [-70, 10, 70, 45], "red"), ("polygon", [-45, 10, -25, -22, 25, -22, 48, 10], "red"),
         ("polygon", [-32, 8, -19, -14, 19, -14, 35, 8], "white"), ("ellipse", [-55, 30, -23, 62], "black"),
         ("ellipse", [23, 30, 55, 62], "black")],
        "We are almost out of petrol.", "someone says the fuel is running low",
    ),
    "a sailboat crosses the sea": (
        SKY, "#1565c0", (-80, 0),
        [("polygon", [-65, 38, 65, 38, 42, 66, -42, 66], "#7b4a21"), ("rectangle", [-2, -78, 2, 38], "black"),
         ("polygon", [6, -76, 6, 30, 62, 30], "white"), ("polygon", [-6, -55, -6, 30, -50, 30], "white")],
        "I feel seasick already.", "someone complains of feeling sick",
    ),
    "a rocket flies into space": (
        NIGHT, NIGHT, (0, -50),
        [("polygon", [-14, 45, 14, 45, 0, 90], "orange"), ("polygon", [-20, 10, -42, 55, 42, 55, 20, 10], "red"),
         ("rectangle", [-20, -40, 20, 48], "white"), ("polygon", [-20, -40, 20, -40, 0, -80], "red"),
         ("ellipse", [-11, -26, 11, -4], "#3aa0ff")],
        "Tell my mother that I love her.", "a loving message for someone's mum",
    ),
    "a house stands on the grass": (
        SKY, GRASS, (12, 0),
        [("rectangle", [-58, -15, 58, 68], "#f5deb3"), ("polygon", [-74, -15, 74, -15, 0, -78], "#a52a2a"),
         ("rectangle", [-13, 22, 13, 68], "#6b3e1e"), ("rectangle", [-46, 2, -22, 26], "#3aa0ff"),
         ("rectangle", [22, 2, 46, 26], "#3aa0ff")],
        "Dinner will be ready at seven.", "someone announces the time of the evening meal",
    ),
    "a snowman waits in the snow": (
        "#7fb2e5", "#e8f0fa", (10, 0),
        [("ellipse", [-45, 0, 45, 85], "white"), ("ellipse", [-29, -50, 29, 8], "white"),
         ("rectangle", [-18, -80, 18, -46], "black"), ("rectangle", [-30, -50, 30, -44], "black"),
         ("ellipse", [-14, -33, -7, -26], "black"), ("ellipse", [7, -33, 14, -26], "black"),
         ("polygon", [0, -22, 0, -13, 28, -16], "orange"), ("ellipse", [-4, 26, 4, 34], "black")],
        "I have lost my gloves again.", "someone cannot find their gloves",
    ),
    "a yellow star shines at night": (
        NIGHT, NIGHT, (30, 10), [("polygon", _star(0, 0, 80), "yellow")],
        "Make a wish, quickly!", "someone is told to wish for something",
    ),
    "an orange fish swims under water": (
        "#1e88e5", "#d8c08a", (-90, 0),
        [("polygon", [40, 0, 88, -34, 88, 34], "#ff7f11"), ("ellipse", [-62, -36, 56, 36], "#ff9f1c"),
         ("ellipse", [-44, -16, -28, 0], "white"), ("ellipse", [-40, -12, -32, -4], "black")],
        "Did anyone feed the cat today?", "a question about whether the pet was fed",
    ),
    "a green tree grows in a field": (
        SKY, GRASS, (0, -8),
        [("rectangle", [-11, 0, 11, 80], "#6b3e1e"), ("ellipse", [-66, -48, 8, 22], "#1b7a2b"),
         ("ellipse", [-8, -48, 66, 22], "#1b7a2b"), ("ellipse", [-42, -86, 42, -4], "#1b7a2b")],
        "My grandfather was born here.", "someone tells where their grandpa was born",
    ),
}  # fmt: skip
CONFIG = """[dataset]
name = "demo"
train = "train.jsonl"
val = "val.jsonl"
videos = "videos"

[train]
epochs = 10
"""


def write_sample(folder: Path, videos: int = 12) -> Path:
    """The same files every time. Returns the config. Files that are already there are left as they are."""
    chance, rows = random.Random(0), []
    (folder / "videos").mkdir(parents=True, exist_ok=True)
    for number in range(videos):
        name, scenes = f"cartoon-{number:02}", chance.sample(list(SCENES), 5)
        edges = list(itertools.accumulate((chance.randint(3, 6) for _ in scenes), initial=0))
        spoken = [(scene, start + 0.5, end - 0.5) for scene, start, end in zip(scenes, edges, edges[1:], strict=False)][
            ::2
        ]
        cues = (f"{n}\n00:00:{a:06.3f} --> 00:00:{b:06.3f}\n{SCENES[s][4]}\n" for n, (s, a, b) in enumerate(spoken, 1))
        _create(folder / "videos" / f"{name}.en.srt", "\n".join(cues).encode())
        if not (file := folder / "videos" / f"{name}.mp4").exists():
            _create(file, to_mp4(_frames(scenes, edges), RATE))
        asked = [(f"{scenes[i]}, then {scenes[i + 1]}", edges[i], edges[i + 2], "ordered") for i in (0, 2)]
        asked += [(f"{scenes[4]} after {scenes[3]}", edges[3], edges[5], "ordered")]
        asked += [(scenes[i], edges[i], edges[i + 1], "single") for i in (1, 3)]
        asked += [(SCENES[scene][5], start, end, "dialogue") for scene, start, end in spoken[:2]]
        for query, start, end, kind in asked:
            row = {
                "qid": len(rows),
                "query": query,
                "vid": name,
                "duration": edges[-1],
                "relevant_windows": [[start, end]],
            }
            rows.append(("val" if number >= 0.75 * videos else "train", json.dumps(row | {"type": kind})))
    for split in ("train", "val"):
        _create(folder / f"{split}.jsonl", "".join(f"{row}\n" for own, row in rows if own == split).encode())
    _create(folder / "demo.toml", CONFIG.encode())
    return folder / "demo.toml"


def _create(path: Path, data: bytes) -> None:
    if not path.exists():
        write_atomically(path, data)


def _frames(scenes: list[str], edges: list[int]) -> Iterator[np.ndarray]:
    for scene, start, end in zip(scenes, edges, edges[1:], strict=False):
        sky, ground, travel, shapes = SCENES[scene][:4]
        for progress in np.linspace(-0.5, 0.5, (end - start) * RATE):
            canvas = ImageDraw.Draw(picture := Image.new("RGB", SIZE, sky))
            canvas.rectangle([0, 160, *SIZE], ground)
            centre = [side / 2 + progress * way for side, way in zip(SIZE, travel, strict=True)]
            for shape, points, colour in shapes:
                getattr(canvas, shape)([value + centre[index % 2] for index, value in enumerate(points)], colour)
            yield np.asarray(picture)
