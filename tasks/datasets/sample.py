"""Draws the demo's data set: short cartoons with subtitles, and queries about them."""

import itertools
import json
import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from ...media.write import to_mp4
from ...storage.files import write_atomically

RATE = 8
SIZE = (384, 216)
SKY, GRASS, NIGHT = "#9bd4f5", "#5cb85c", "#101a3c"


class Scene(NamedTuple):
    sky: str
    ground: str
    travel: tuple[int, int]
    """How many pixels the subject moves, to the right and down."""
    shapes: list[tuple[str, list[float], str]]
    """For each, a method of `ImageDraw`, x and y coordinates around the subject's centre, and a colour."""
    line: str
    paraphrase: str
    """A query for the spoken line, in other words."""


class Shot(NamedTuple):
    description: str
    """The scene's key in `SCENES`."""
    start_s: int
    end_s: int


class Moment(NamedTuple):
    query: str
    start_s: float
    end_s: float
    type: str


def _star(x: float, y: float, radius: float) -> list[float]:
    coordinates = []
    for corner in range(10):
        distance = radius if corner % 2 == 0 else radius * 0.4
        angle = math.pi * corner / 5
        coordinates += [x + distance * math.sin(angle), y - distance * math.cos(angle)]
    return coordinates


SCENES = {
    "a red car drives along the road": Scene(
        SKY, "#555555", (90, 0),
        [("rectangle", [-70, 10, 70, 45], "red"), ("polygon", [-45, 10, -25, -22, 25, -22, 48, 10], "red"),
         ("polygon", [-32, 8, -19, -14, 19, -14, 35, 8], "white"), ("ellipse", [-55, 30, -23, 62], "black"),
         ("ellipse", [23, 30, 55, 62], "black")],
        "We are almost out of petrol.", "someone says the fuel is running low",
    ),
    "a sailboat crosses the sea": Scene(
        SKY, "#1565c0", (-80, 0),
        [("polygon", [-65, 38, 65, 38, 42, 66, -42, 66], "#7b4a21"), ("rectangle", [-2, -78, 2, 38], "black"),
         ("polygon", [6, -76, 6, 30, 62, 30], "white"), ("polygon", [-6, -55, -6, 30, -50, 30], "white")],
        "I feel seasick already.", "someone complains of feeling sick",
    ),
    "a rocket flies into space": Scene(
        NIGHT, NIGHT, (0, -50),
        [("polygon", [-14, 45, 14, 45, 0, 90], "orange"), ("polygon", [-20, 10, -42, 55, 42, 55, 20, 10], "red"),
         ("rectangle", [-20, -40, 20, 48], "white"), ("polygon", [-20, -40, 20, -40, 0, -80], "red"),
         ("ellipse", [-11, -26, 11, -4], "#3aa0ff")],
        "Tell my mother that I love her.", "a loving message for someone's mum",
    ),
    "a house stands on the grass": Scene(
        SKY, GRASS, (12, 0),
        [("rectangle", [-58, -15, 58, 68], "#f5deb3"), ("polygon", [-74, -15, 74, -15, 0, -78], "#a52a2a"),
         ("rectangle", [-13, 22, 13, 68], "#6b3e1e"), ("rectangle", [-46, 2, -22, 26], "#3aa0ff"),
         ("rectangle", [22, 2, 46, 26], "#3aa0ff")],
        "Dinner will be ready at seven.", "someone announces the time of the evening meal",
    ),
    "a snowman waits in the snow": Scene(
        "#7fb2e5", "#e8f0fa", (10, 0),
        [("ellipse", [-45, 0, 45, 85], "white"), ("ellipse", [-29, -50, 29, 8], "white"),
         ("rectangle", [-18, -80, 18, -46], "black"), ("rectangle", [-30, -50, 30, -44], "black"),
         ("ellipse", [-14, -33, -7, -26], "black"), ("ellipse", [7, -33, 14, -26], "black"),
         ("polygon", [0, -22, 0, -13, 28, -16], "orange"), ("ellipse", [-4, 26, 4, 34], "black")],
        "I have lost my gloves again.", "someone cannot find their gloves",
    ),
    "a yellow star shines at night": Scene(
        NIGHT, NIGHT, (30, 10), [("polygon", _star(0, 0, 80), "yellow")],
        "Make a wish, quickly!", "someone is told to wish for something",
    ),
    "an orange fish swims under water": Scene(
        "#1e88e5", "#d8c08a", (-90, 0),
        [("polygon", [40, 0, 88, -34, 88, 34], "#ff7f11"), ("ellipse", [-62, -36, 56, 36], "#ff9f1c"),
         ("ellipse", [-44, -16, -28, 0], "white"), ("ellipse", [-40, -12, -32, -4], "black")],
        "Did anyone feed the cat today?", "a question about whether the pet was fed",
    ),
    "a green tree grows in a field": Scene(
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
    generator = random.Random(0)
    annotations: dict[str, list[str]] = {"train": [], "val": []}
    query_ids = itertools.count()
    (folder / "videos").mkdir(parents=True, exist_ok=True)
    for number in range(videos):
        name = f"cartoon-{number:02}"
        shots = _random_shots(generator)
        _create(folder / "videos" / f"{name}.en.srt", _subtitles(shots).encode())
        video_file = folder / "videos" / f"{name}.mp4"
        if not video_file.exists():
            _create(video_file, to_mp4(_frames(shots), RATE))

        split = "val" if number >= 0.75 * videos else "train"
        for moment in _moments(shots):
            row = {
                "qid": next(query_ids),
                "query": moment.query,
                "vid": name,
                "duration": shots[-1].end_s,
                "relevant_windows": [[moment.start_s, moment.end_s]],
                "type": moment.type,
            }
            annotations[split].append(json.dumps(row) + "\n")

    for split, lines in annotations.items():
        _create(folder / f"{split}.jsonl", "".join(lines).encode())
    _create(folder / "demo.toml", CONFIG.encode())
    return folder / "demo.toml"


def _random_shots(generator: random.Random) -> list[Shot]:
    shots = []
    start_s = 0
    for description in generator.sample(list(SCENES), 5):
        end_s = start_s + generator.randint(3, 6)
        shots.append(Shot(description, start_s, end_s))
        start_s = end_s
    return shots


def _speech(shots: list[Shot]) -> list[tuple[Scene, float, float]]:
    """Every other scene's line is spoken. Gives those scenes, with the line's start and end."""
    return [(SCENES[shot.description], shot.start_s + 0.5, shot.end_s - 0.5) for shot in shots[::2]]


def _subtitles(shots: list[Shot]) -> str:
    """As SubRip."""
    cues = []
    for number, (scene, start_s, end_s) in enumerate(_speech(shots), 1):
        cues.append(f"{number}\n00:00:{start_s:06.3f} --> 00:00:{end_s:06.3f}\n{scene.line}\n")
    return "\n".join(cues)


def _moments(shots: list[Shot]) -> list[Moment]:
    first, second, third, fourth, fifth = shots
    moments = [
        Moment(f"{first.description}, then {second.description}", first.start_s, second.end_s, "ordered"),
        Moment(f"{third.description}, then {fourth.description}", third.start_s, fourth.end_s, "ordered"),
        Moment(f"{fifth.description} after {fourth.description}", fourth.start_s, fifth.end_s, "ordered"),
        Moment(second.description, second.start_s, second.end_s, "single"),
        Moment(fourth.description, fourth.start_s, fourth.end_s, "single"),
    ]
    for scene, start_s, end_s in _speech(shots)[:2]:
        moments.append(Moment(scene.paraphrase, start_s, end_s, "dialogue"))
    return moments


def _create(path: Path, data: bytes) -> None:
    if not path.exists():
        write_atomically(path, data)


def _frames(shots: list[Shot]) -> Iterator[np.ndarray]:
    for shot in shots:
        frame_count = (shot.end_s - shot.start_s) * RATE
        for progress in np.linspace(-0.5, 0.5, frame_count):
            yield _draw(SCENES[shot.description], progress)


def _draw(scene: Scene, progress: float) -> np.ndarray:
    """`progress` runs from -0.5 to 0.5. At 0, the subject is in the middle."""
    width, height = SIZE
    picture = Image.new("RGB", SIZE, scene.sky)
    canvas = ImageDraw.Draw(picture)
    canvas.rectangle([0, 160, width, height], scene.ground)
    centre_x = width / 2 + progress * scene.travel[0]
    centre_y = height / 2 + progress * scene.travel[1]
    for shape, coordinates, colour in scene.shapes:
        points = [(x + centre_x, y + centre_y) for x, y in zip(coordinates[::2], coordinates[1::2], strict=True)]
        getattr(canvas, shape)(points, colour)
    return np.asarray(picture)
