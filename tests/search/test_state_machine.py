"""Files come, change and go in random order, between kills, crashes, hangs, a full disk and collections."""

import contextlib
import errno
import itertools
import random
import resource
from collections import Counter

import pytest
from mamba_vmr.search.catalog.database import Catalog
from mamba_vmr.storage.workspace import Workspace
from support.faults import content_of
from support.footage import COLOURS, ball, default_library, gc, ranking

FILE_STEPS = ["add", "add", "copy", "replace", "rename", "rename", "delete", "plug", "chmod"]


class Killed(BaseException):
    pass


def no_space(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


class World:
    """Two drives and a workspace. Each step uses a new `Library`, as each command does."""

    def __init__(self, folder, seed, workers, faults, monkeypatch):
        self.folder, self.workers, self.faults, self.monkeypatch = folder, workers, faults, monkeypatch
        self.random = random.Random(seed)
        self.drives = [folder / "a", folder / "b"]
        self.unused = [(colour, seconds) for seconds in range(1, 20) for colour in COLOURS]
        self.names = itertools.count()
        self.lost_decodings = Counter()
        for drive in self.drives:
            (drive / "inner").mkdir(parents=True)
            (drive / "inner/notes.txt").touch()
            self.add(drive)
        self.index()

    def library(self, workers=0):
        overrides = ["video.deadline_s=3"] if workers else []
        return default_library(self.folder / "index", *overrides, workers=workers)

    def files(self):
        return sorted(file for drive in self.drives for file in drive.rglob("*.mp4"))

    def new_name(self, drive=None):
        drive = drive or self.random.choice([drive for drive in self.drives if drive.exists()])
        return drive / self.random.choice(["", "inner"]) / f"{next(self.names)}.mp4"

    def add(self, drive=None):
        file = self.new_name(drive)
        file.write_bytes(ball(*self.unused.pop(0)))
        return file

    def copy(self):
        self.new_name().write_bytes(self.random.choice(self.files()).read_bytes())

    def replace(self):
        self.random.choice(self.files()).write_bytes(ball(*self.unused.pop(0)))

    def rename(self):
        """Within its drive: one that moves to a drive which is then unplugged cannot be told from a deleted one."""
        file = self.random.choice(self.files())
        file.rename(self.new_name(next(drive for drive in self.drives if drive in file.parents)))

    def delete(self):
        files = [file for file in self.files() if self.drives[0] in file.parents]
        if len(files) > 1:
            self.random.choice(files).unlink()

    def chmod(self):
        self.random.choice(self.files()).chmod(self.random.choice([0o600, 0o644]))

    def plug(self):
        here, away = self.drives[1], self.folder / "away"
        if here.exists():
            here.rename(away)
        else:
            away.rename(here)

    def index(self):
        with contextlib.closing(self.library(self.workers)) as library:
            return library.add(*self.drives)

    def crash(self, fault="crash"):
        """A new file takes its worker down. It is named, and everything else is indexed."""
        file = self.add()
        self.faults.set(file.name, fault)
        assert file in [skipped.path for skipped in self.index()]
        self.faults.clear()
        assert self.library().status(*self.drives).pending["picture"] == 0

    def hang(self):
        self.crash("block")

    def kill(self):
        """Nothing is written from a random write on, as after `kill -9`."""
        writes_left = self.random.randrange(6)

        def dying(write):
            def attempt(*given, **options):
                nonlocal writes_left
                writes_left -= 1
                if writes_left < 0:
                    raise Killed
                return write(*given, **options)

            return attempt

        before = len(self.faults.log("decode"))
        with self.monkeypatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(Workspace, "write", dying(Workspace.write))
            patch.setattr(Catalog, "_change", dying(Catalog._change))
            self.library().add(*self.drives)
        if writes_left < 0:
            self.lost_decodings.update(content for _, content, _, _ in self.faults.log("decode")[before:][-1:])

    def fill_disk(self):
        """Either no file can grow at all, or the disk fills up at the first row. What was searchable is still found."""
        library = self.library()
        if not library.status(*self.drives).videos:  # Every indexed file has been renamed or replaced since.
            library.add()
        searchable = set(library.videos)
        library.warm()
        self.add()
        before = len(self.faults.log("decode"))
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        with self.monkeypatch.context() as patch, contextlib.ExitStack() as stack:
            if self.random.random() < 0.5:
                stack.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
                resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
            else:
                patch.setattr(Workspace, "write", no_space)
            assert library.status().pending["picture"] >= 1
            library.add(best_effort=True)
            hits = library.search("a ball", top=99)
        self.lost_decodings.update(content for _, content, _, _ in self.faults.log("decode")[before:])
        found = {file for hit in hits for file in [hit.video, *hit.copies]}
        assert {file for file in searchable if file.exists()} <= found

    def collect(self):
        gc(self.folder / "index")


def check_against_a_fresh_index(world, faults):
    if not world.drives[1].exists():
        world.plug()
    library = world.library()
    assert library.index(*world.drives) == []
    assert set((faults.decodings_from_the_start() - world.lost_decodings).values()) == {1}
    fresh = default_library(world.folder / "fresh")
    fresh.add(*world.drives)
    assert library.videos == world.files() and ranking(library) == ranking(fresh)
    world.collect()
    contents = {content_of(file)[:32] for file in world.files()}
    assert {content for content, _ in Catalog(library.workspace).claims()} == contents


@pytest.mark.parametrize("seed", range(4))
def test_the_hits_equal_a_fresh_indexs_and_nothing_is_decoded_twice(tmp_path, faults, monkeypatch, seed):
    world = World(tmp_path, seed, 0, faults, monkeypatch)
    for step in world.random.choices([*FILE_STEPS, "index", "kill", "kill", "fill_disk", "collect", "collect"], k=50):
        getattr(world, step)()
    check_against_a_fresh_index(world, faults)


@pytest.mark.parametrize("seed", range(2))
def test_so_they_do_with_several_workers_that_crash_and_hang(tmp_path, faults, monkeypatch, seed):
    world = World(tmp_path, seed, 2, faults, monkeypatch)
    steps = [*FILE_STEPS, *FILE_STEPS, "crash", "hang", "kill", "fill_disk", "collect", "index"]
    for step in world.random.sample(steps, len(steps)):
        getattr(world, step)()
    check_against_a_fresh_index(world, faults)
