"""Files come, change and go in random order, between kills and collections."""

import contextlib
import random
import zlib
from collections import Counter

import numpy as np
import pytest
from mamba_vmr.model.encoders.picture import PictureEncoder
from mamba_vmr.search.deleted import deleted_videos
from mamba_vmr.storage.catalog import Catalog
from mamba_vmr.storage.collect import collect
from mamba_vmr.storage.workspace import Workspace
from support.footage import COLOURS, ball, small_library, watch_decoding


class Killed(BaseException):
    pass


class World:
    """Two drives and a workspace. Each step uses a new `Library`, as each command does."""

    def __init__(self, folder, seed, monkeypatch):
        self.folder, self.chance, self.monkeypatch = folder, random.Random(seed), monkeypatch
        self.drives = [folder / "a", folder / "b"]
        self.unused = [(colour, seconds) for seconds in range(1, 20) for colour in COLOURS]
        self.names, self.decodings, self.kills = iter(range(10**6)), [], []
        watch_decoding(monkeypatch, lambda path: self.decodings.append(path.read_bytes()))
        for drive in self.drives:
            (drive / "inner").mkdir(parents=True)
            (drive / "inner/notes.txt").touch()
            self.add(drive)
        self.index()

    def files(self):
        return sorted(file for drive in self.drives for file in drive.rglob("*.mp4"))

    def new_name(self, drive=None):
        drive = drive or self.chance.choice([drive for drive in self.drives if drive.exists()])
        return drive / self.chance.choice(["", "inner"]) / f"{next(self.names)}.mp4"

    def add(self, drive=None):
        self.new_name(drive).write_bytes(ball(*self.unused.pop(0)))

    def copy(self):
        self.new_name().write_bytes(self.chance.choice(self.files()).read_bytes())

    def replace(self):
        self.chance.choice(self.files()).write_bytes(ball(*self.unused.pop(0)))

    def rename(self):
        """Within its drive: one that moves to a drive which is then unplugged cannot be told from a deleted one."""
        file = self.chance.choice(self.files())
        file.rename(self.new_name(next(drive for drive in self.drives if drive in file.parents)))

    def delete(self):
        if len(files := [file for file in self.files() if self.drives[0] in file.parents]) > 1:
            self.chance.choice(files).unlink()

    def plug(self):
        here, away = self.drives[1], self.folder / "away"
        here.rename(away) if here.exists() else away.rename(here)

    def index(self):
        (library := small_library(self.folder / "index")).add(*self.drives)
        return library

    def kill(self):
        """Nothing is written from a random write on, as after `kill -9`."""
        left, before = self.chance.randrange(6), len(self.decodings)

        def dying(write):
            def attempt(*given):
                nonlocal left
                if (left := left - 1) < 0:
                    raise Killed
                return write(*given)

            return attempt

        with self.monkeypatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(Workspace, "write", dying(Workspace.write))
            patch.setattr(Catalog, "_change", dying(Catalog._change))
            self.index()
        if left < 0:
            self.kills += self.decodings[before:][-1:]

    def collect(self):
        workspace = Workspace(self.folder / "index")
        collect(workspace, delete=True, grace_s=0, deleted_videos=lambda: deleted_videos(Catalog(workspace))[0])


def hits(library):
    found = (hit for colour in ("red", "green") for hit in library.search(f"a {colour} ball", top=50))
    return [(hit.video, hit.copies, hit.start_s, hit.end_s, hit.score, hit.offline) for hit in found]


@pytest.mark.parametrize("seed", range(4))
def test_the_hits_equal_a_fresh_indexs_and_nothing_is_decoded_twice(tmp_path, monkeypatch, seed):
    def embed_images(encoder, images):
        """A quick stand-in, with a vector of its own for each picture."""
        vectors = np.array([np.random.default_rng(zlib.crc32(i.tobytes())).normal(size=encoder.width) for i in images])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    monkeypatch.setattr(PictureEncoder, "embed_images", embed_images)
    world = World(tmp_path, seed, monkeypatch)
    steps = ["add", "add", "copy", "replace", "rename", "rename", "delete", "plug", "index", "kill", "kill", "collect"]
    for step in world.chance.choices([*steps, "collect"], k=50):
        getattr(world, step)()
    if not world.drives[1].exists():
        world.plug()
    library = world.index()
    assert set((Counter(world.decodings) - Counter(world.kills)).values()) == {1}
    (fresh := small_library(tmp_path / "fresh")).add(*world.drives)
    assert library.videos == world.files() and hits(library) == hits(fresh)
    world.collect()
    contents = {file.read_bytes() for file in world.files()}
    assert len({content for content, _ in Catalog(library.workspace).claims()}) == len(contents)
