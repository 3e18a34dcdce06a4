"""A library remembers its folders and settings, whatever happens to its catalog and to the cache folder."""

import json
import shutil

import pytest
from mamba_vmr.search import Library, StorageError, UserError
from mamba_vmr.search.library import default_workspace
from support.footage import Notes, default_library, gc, watch_decoding
from support.projects import command

LONGER_CLIPS = "dataset.clip_seconds=2"


@pytest.mark.parametrize("first_call", ["add", "index"])
def test_a_forgotten_setting_encodes_nothing_again(footage, place, faults, first_call):
    getattr(default_library(place, LONGER_CLIPS, "video.deadline_s=77", language="de"), first_call)(footage)
    library = default_library(place)
    assert library.status(footage).videos == 3 and library.add(footage) == [] and len(faults.log("decode")) == 3
    assert library.status().settings == {"dataset.clip_seconds": 2, "dataset.subtitle_language": "de"}
    assert library.settings.video.deadline_s == 120


def test_a_change_says_its_cost_first_and_only_index_keeps_it(footage, place, faults):
    default_library(place).index(footage)
    default_library(place, LONGER_CLIPS).add(observer=(observer := Notes()))
    assert observer.notes == [
        "dataset.clip_seconds is 2.0 instead of the default: the picture of 3 videos (6 seconds) must be indexed, "
        "which takes one core roughly 1 second. This holds for one command; `index` would keep it."
    ]
    assert default_library(place).settings.dataset.clip_seconds == 1

    default_library(place, LONGER_CLIPS).index(observer=observer)
    assert "nothing has to be indexed again. The library remembers this" in observer.notes[1]
    assert default_library(place).settings.dataset.clip_seconds == 2
    default_library(place, "dataset.clip_seconds=").index()
    assert default_library(place).status().settings == {} and len(faults.log("decode")) == 6


def test_a_model_that_cannot_be_had_is_not_remembered(footage, place, tmp_path, faults):
    (tmp_path / "no model").mkdir()
    for call in ("add", "index"):
        with pytest.raises(UserError, match="lacks"):
            getattr(default_library(place, f"encoder.model={tmp_path / 'no model'}"), call)(footage)
        assert default_library(place).add(footage) == []


def test_a_library_that_remembers_no_settings_warns_of_others_and_adopts_its_own(footage, place, faults):
    class Stopping(Notes):
        def note(self, message):
            raise UserError(message)

    default_library(place, LONGER_CLIPS).index(footage)
    (place / "libraries/library.json").unlink()
    with pytest.raises(UserError, match="indexed with other settings, so the picture of 3 videos"):
        default_library(place).add(observer=Stopping())
    default_library(place, LONGER_CLIPS).add()
    assert default_library(place).status().videos == 3 and len(faults.log("decode")) == 3


def test_a_checkpoint_is_remembered_until_it_is_dropped(built, videos, faults):
    checkpoint = shutil.copytree(built.run().checkpoint, built.folder / "kept model")
    Library(built.location, checkpoint=checkpoint, workers=0).index(videos)
    library = Library(built.location, workers=0)
    assert library.settings.is_trained and library.status().videos == 2
    shutil.rmtree(checkpoint)
    with pytest.raises(UserError, match="the library remembers this checkpoint"):
        Library(built.location)
    Library(built.location, overrides=["model.preset=zero-shot"], workers=0).index()
    assert not Library(built.location).settings.is_trained


@pytest.mark.parametrize("damage", [b"no database", "half"])
def test_a_damaged_catalog_is_rebuilt_with_nothing_decoded(footage, place, faults, damage):
    default_library(place, LONGER_CLIPS).index(footage)
    catalog = place / "libraries/catalog.sqlite"
    catalog.write_bytes(catalog.read_bytes()[:9000] if damage == "half" else damage * 100)
    with pytest.raises(StorageError, match=r"catalog\.sqlite is damaged .* `mamba-vmr index` rebuilds it"):
        default_library(place).status()
    library = default_library(place)
    assert len(library.search("a ball")) >= 3 and library.roots == [footage] and len(faults.log("decode")) == 3


def test_index_replaces_a_catalog_of_which_any_page_is_damaged(footage, place, faults):
    default_library(place).index(footage)
    (place / "libraries/library.json").unlink()
    catalog = place / "libraries/catalog.sqlite"
    sound, page = catalog.read_bytes(), 4096
    for start in range(0, len(sound), page):
        catalog.write_bytes(sound[:start] + b"\xff" * page + sound[start + page :])
        library = default_library(place)
        assert library.index(footage) == [] and len(library.videos) == 3
        assert len(list(place.glob("quarantine/catalog-*"))) == 1 + start // page
    assert len(faults.log("decode")) == 3


def test_a_rebuilt_catalog_can_still_free_all_of_a_video(footage, place):
    default_library(place).index(footage / "red.mp4")
    (place / "libraries/catalog.sqlite").unlink()
    library = default_library(place)
    library.add()
    library.forget(footage / "red.mp4")
    gc(place)
    assert not list(place.glob("tables/*/[0-9]*"))


def test_folders_and_settings_survive_a_cleaner_of_cache_folders(footage, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    library = default_library(None, LONGER_CLIPS)
    library.remember(footage)
    library.add()
    assert default_workspace().is_relative_to(tmp_path / "cache")
    shutil.rmtree(tmp_path / "cache")
    status = json.loads(command("status", "--json").stdout)
    assert (status["folders"][0]["path"], status["settings"]) == (str(footage), {"dataset.clip_seconds": 2})
    decoded = watch_decoding(monkeypatch)
    assert default_library(None).search("a red ball")[0].video.name == "red.mp4" and len(decoded) == 3
