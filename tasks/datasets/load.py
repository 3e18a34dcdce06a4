"""Reads a config's annotations, and finds the videos and subtitles that they name."""

from pathlib import Path

from ...base import limits
from ...base.errors import UserError
from ...base.text import json_records, read_text
from ...media.features import FeatureSource, find_features
from ...media.files import VIDEO_SUFFIXES, walk
from ...storage.workspace import Workspace
from ..engine.dataset import Dataset, Item, Query, Scope, Video
from ..engine.settings import DatasetSettings, Settings
from .annotations import read_annotations
from .clip_length import check_clip_length
from .names import NameIndex
from .notes import annotation_notes, ignored_subtitles
from .subtitles import SubtitleChoices

SPLITS = ("train", "val", "test")
CORPUS_SPLITS = {"test": "test_public"}
"""The names in TVR's list of videos, where they differ from ours."""


def load_dataset(
    settings: Settings, needs_videos: bool = True, limit: int | None = None, workspace: Workspace | None = None
) -> Dataset:
    """With `limit`, only the queries of a pilot. The `workspace` caches the choice of subtitles."""
    dataset = settings.dataset
    splits = [split for split in SPLITS if getattr(dataset, split)]
    _check_files(dataset, splits, needs_videos)

    videos = _Videos(dataset)
    annotated = []
    for split in splits:
        annotated += [videos.item(query, split) for query in read_annotations(getattr(dataset, split))]

    items = annotated
    clip_length_note = None
    if needs_videos:
        _check_videos(annotated, settings)
        if dataset.features:
            clip_length_note = check_clip_length(annotated, dataset.clip_seconds)
        items = [item for item in annotated if item.status != "missing video"]
    if limit is not None:
        items = _pilot(items, limit)
        annotated = items

    corpus: dict[str, list[Video]] = {}
    for split in settings.evaluation.splits:
        if settings.evaluation.corpus and split in splits:
            split_items = [item for item in items if item.split == split]
            corpus[split] = videos.corpus(split, split_items, whole=limit is None)
    bank = _bank(settings, videos)

    # Videos and items are immutable, so each is replaced by one that has its subtitles.
    choices = SubtitleChoices(dataset, workspace)
    durations_s = {item.video: item.query.duration_s for item in annotated + bank if item.video}
    subtitled = choices.with_subtitles(_used_videos(annotated, corpus, bank), durations_s)
    subtitled_items = {}
    for item in annotated + bank:
        video = subtitled[item.video] if item.video else None
        subtitled_items[item] = Item(item.query, item.split, video, item.status)
    annotated = [subtitled_items[item] for item in annotated]
    items = [subtitled_items[item] for item in items]
    bank = [subtitled_items[item] for item in bank]
    corpus = {split: [subtitled[video] for video in split_videos] for split, split_videos in corpus.items()}

    scopes = _scopes(items, corpus, settings.language.match_subtitles)
    notes = [*annotation_notes(annotated), *ignored_subtitles(choices.ignored)]
    if clip_length_note:
        notes.append(clip_length_note)
    return Dataset(annotated, items, scopes, list(subtitled.values()), corpus, notes, needs_videos, bank)


def _used_videos(annotated: list[Item], corpus: dict[str, list[Video]], bank: list[Item]) -> list[Video]:
    videos = [item.video for item in annotated if item.video]
    for split_videos in corpus.values():
        videos += split_videos
    videos += [item.video for item in bank if item.video]
    return list(dict.fromkeys(videos))


def _scopes(items: list[Item], corpus: dict[str, list[Video]], match_subtitles: bool) -> list[Scope]:
    """A query is read with its video's subtitles. A search of the corpus may not know the video, and goes without."""
    scopes = []
    for item in items:
        has_subtitles = item.video and item.video.subtitles and match_subtitles
        if has_subtitles:
            scopes.append(Scope(item, item.video))
        if not has_subtitles or item.split in corpus:
            scopes.append(Scope(item))
    return scopes


def _check_files(dataset: DatasetSettings, splits: list[str], needs_videos: bool) -> None:
    if not splits:
        raise UserError("dataset: give at least one of `train`, `val` and `test`")
    needed = [*splits, "subtitles", "corpus"]
    if needs_videos:
        needed += ["videos", "features"]
    for name in needed:
        path = getattr(dataset, name)
        if path and not path.exists():
            raise UserError(f"dataset.{name}: {path} does not exist")
    if needs_videos and not (dataset.videos or dataset.features):
        raise UserError("dataset: give `videos` or `features`, or stop at the priors with --until embed-priors")


def _check_videos(annotated: list[Item], settings: Settings) -> None:
    """Each split that is trained on or evaluated needs at least one of its videos."""
    used_splits = set[str](settings.evaluation.splits)
    if settings.learns:
        used_splits |= {"train", "val"}
    folder = settings.dataset.videos or settings.dataset.features
    for split in sorted(used_splits, key=SPLITS.index):
        videos = [item.video for item in annotated if item.split == split and item.video]
        if videos and not any(video.source for video in videos):
            raise UserError(f"{folder} holds none of the videos of dataset.{split}, such as {videos[0].id}")


def _bank(settings: Settings, videos: "_Videos") -> list[Item]:
    """The annotated moments that the `retrieved` prior is told to take from, in place of the training split."""
    if settings.prior.source != "retrieved" or not settings.prior.bank:
        return []
    if not settings.prior.bank.exists():
        raise UserError(f"prior.bank: {settings.prior.bank} does not exist")
    return [videos.item(query, "bank") for query in read_annotations(settings.prior.bank)]


class _Videos:
    """The data set's video or feature files, looked up by the names that annotations use."""

    def __init__(self, dataset: DatasetSettings) -> None:
        self.dataset = dataset
        self._sources = _find_sources(dataset)
        self._index = NameIndex(self._sources)
        self._by_id: dict[str, Video] = {}

    def named(self, id: str) -> Video:
        if id not in self._by_id:
            name = self._index.find(id)
            self._by_id[id] = Video(id, self._sources[name] if name else None)
        return self._by_id[id]

    def item(self, query: Query, split: str) -> Item:
        video = self.named(query.video) if query.video else None
        if video and video.source is None and self._sources:
            return Item(query, split, video, "missing video")
        if query.spans and not query.valid_spans:
            return Item(query, split, video, "invalid span")
        return Item(query, split, video, "ok")

    def corpus(self, split: str, items: list[Item], whole: bool) -> list[Video]:
        """The listed videos, or else the annotated ones, or else those that no annotation names."""
        videos = [item.video for item in items if item.video]
        if self.dataset.corpus and (whole or not videos):
            videos = [self.named(id) for id in _listed(self.dataset.corpus, split)]
        elif not videos:
            videos = self._unannotated() or list(self._by_id.values())
        present = sorted({video for video in videos if video.source}, key=lambda video: video.id)
        return present if whole else present[: len(items)]

    def _unannotated(self) -> list[Video]:
        annotated = {video.source for video in self._by_id.values()}
        return [
            Video(_plain_name(name, source), source)
            for name, source in self._sources.items()
            if source not in annotated
        ]


def _find_sources(dataset: DatasetSettings) -> dict[str, Path | FeatureSource]:
    """The features, or else the video files, by their names within their folder."""
    root = dataset.videos
    if dataset.features and dataset.features.exists():
        return {**find_features(dataset.features)}
    if root and root.is_dir():
        return {path.relative_to(root).as_posix(): path for path in walk(root, VIDEO_SUFFIXES, True)}
    if root and root.is_file():
        return {root.name: root}
    return {}


def _plain_name(name: str, source: Path | FeatureSource) -> str:
    """The name without its folders and, if it is a file's, without its suffix."""
    has_suffix = source.is_file() if isinstance(source, Path) else source.member is None
    return Path(name).stem if has_suffix else Path(name).name


def _listed(path: Path, split: str) -> list[str]:
    """The ids that the file `dataset.corpus` lists for a split."""
    _, ids_by_split = next(json_records(read_text(path, limits.ANNOTATION_BYTES), path))
    ids = None
    if isinstance(ids_by_split, dict):
        ids = ids_by_split.get(split) or ids_by_split.get(CORPUS_SPLITS.get(split))
    if not isinstance(ids, dict | list):
        raise UserError(f"{path}: expected an object that lists the videos of the split `{split}`")
    return [str(id) for id in ids]


def _pilot(items: list[Item], limit: int) -> list[Item]:
    """The first queries of each split, `limit` in all, shared out by the splits' sizes."""
    relative_positions = {}
    for split in SPLITS:
        split_items = [item for item in items if item.split == split]
        for index, item in enumerate(split_items):
            relative_positions[item] = index / len(split_items)
    earliest_first = sorted(items, key=lambda item: relative_positions[item])
    chosen = set(earliest_first[:limit])
    return [item for item in items if item in chosen]
