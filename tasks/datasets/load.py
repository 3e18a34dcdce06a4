"""Reads a config's annotations, and finds the videos and subtitles that they name."""

from pathlib import Path

from ...base import limits
from ...base.errors import UserError
from ...base.text import json_records, read_text
from ...media.files import VIDEO_SUFFIXES, walk
from ...media.subtitle_files import SUBTITLE_SUFFIXES, SubtitleFiles, language_code, subtitles_beside
from ...media.subtitles import read_tvqa
from ...storage.workspace import Workspace
from ..engine.build import Build, Item, Scope, Video
from ..engine.settings import DatasetSettings, Settings
from .annotations import read_annotations
from .clip_length import check_clip_length
from .features import FeatureSource, find_features
from .names import NameIndex
from .notes import note_annotations

SPLITS = ("train", "val", "test")
CORPUS_SPLITS = {"test": "test_public"}
"""The names in TVR's list of videos, where they differ from ours."""


def load_build(settings: Settings, workspace: Workspace, needs_videos: bool, limit: int | None = None) -> Build:
    dataset = settings.dataset
    files = {split: path for split in SPLITS if (path := getattr(dataset, split))}
    if not files:
        raise UserError("dataset: give at least one of `train`, `val` and `test`")
    for name in (*files, "subtitles", "corpus", *(("videos", "features") if needs_videos else ())):
        if (path := getattr(dataset, name)) and not path.exists():
            raise UserError(f"dataset.{name}: {path} does not exist")
    if needs_videos and not (dataset.videos or dataset.features):
        raise UserError("dataset: give `videos` or `features`, or stop at the priors with --until embed-priors")

    videos = _Videos(dataset)
    annotated = [
        Item(query, split, videos.named(query.video) if query.video else None)
        for split, path in files.items()
        for query in read_annotations(path)
    ]
    for item in annotated:
        if item.video and item.video.source is None and videos.sources:
            item.status = "missing video"
        elif item.query.spans and not item.query.valid_spans:
            item.status = "invalid span"
    if needs_videos and not any(video.source for video in videos.found.values()) and any(i.video for i in annotated):
        example = next(iter(videos.found))
        raise UserError(f"{dataset.videos or dataset.features} holds none of the annotated videos, such as {example}")

    doubt = check_clip_length(annotated, dataset.clip_seconds) if needs_videos and dataset.features else None

    items = [item for item in annotated if item.status != "missing video" or not needs_videos]
    if limit is not None:
        annotated = items = _pilot(items, limit)
    corpus = {
        split: videos.corpus(split, [item for item in items if item.split == split], whole=limit is None)
        for split in settings.evaluation.splits
        if split in files and settings.evaluation.corpus
    }
    used = [item.video for item in annotated if item.video] + [video for group in corpus.values() for video in group]
    build = Build(settings, workspace, annotated, items, list(dict.fromkeys(used)), corpus, reads_videos=needs_videos)
    _attach_subtitles(build)
    for item in items:
        own = item.has_subtitles and settings.language.match_subtitles
        item.scopes = [Scope("video")] * own + [Scope("query")] * (not own or item.split in corpus)
    note_annotations(build)
    if doubt:
        build.note(doubt)
    return build


class _Videos:
    def __init__(self, dataset: DatasetSettings) -> None:
        self.dataset = dataset
        self.sources: dict[str, Path | FeatureSource] = {}
        if dataset.features and dataset.features.exists():
            self.sources.update(find_features(dataset.features))
        elif (root := dataset.videos) and root.is_dir():
            self.sources.update({p.relative_to(root).as_posix(): p for p in walk(root, VIDEO_SUFFIXES, True)})
        elif root and root.is_file():
            self.sources[root.name] = root
        self.found: dict[str, Video] = {}
        self._index = NameIndex(self.sources)

    def named(self, id: str) -> Video:
        if id not in self.found:
            name = self._index.find(id)
            self.found[id] = Video(id, self.sources[name] if name else None)
        return self.found[id]

    def corpus(self, split: str, items: list[Item], whole: bool) -> list[Video]:
        """The listed videos, or else the annotated ones, or else those that no annotation names."""
        videos = [item.video for item in items if item.video]
        if self.dataset.corpus and (whole or not videos):
            videos = [self.named(id) for id in _listed(self.dataset.corpus, split)]
        elif not videos:
            taken = {video.source for video in self.found.values()}
            unnamed = {name: source for name, source in self.sources.items() if source not in taken}
            videos = [Video(_plain_name(name, source), source) for name, source in unnamed.items()]
            videos = videos or list(self.found.values())
        videos = sorted({video for video in videos if video.source}, key=lambda video: video.id)
        return videos if whole else videos[: len(items)]


def _plain_name(name: str, source: Path | FeatureSource) -> str:
    has_suffix = source.is_file() if isinstance(source, Path) else source.member is None
    return Path(name).stem if has_suffix else Path(name).name


def _listed(path: Path, split: str) -> list[str]:
    _, splits = next(json_records(read_text(path, limits.ANNOTATION_BYTES), path))
    listed = (splits.get(split) or splits.get(CORPUS_SPLITS.get(split))) if isinstance(splits, dict) else None
    if not isinstance(listed, dict | list):
        raise UserError(f"{path}: expected an object that lists the videos of the split `{split}`")
    return [str(id) for id in listed]


def _pilot(items: list[Item], limit: int) -> list[Item]:
    """The first queries of each split, `limit` in all, shared out by the splits' sizes."""
    by_split = {split: [item for item in items if item.split == split] for split in SPLITS}
    position = {item: index / len(group) for group in by_split.values() for index, item in enumerate(group)}
    chosen = set(sorted(items, key=position.__getitem__)[:limit])
    return [item for item in items if item in chosen]


def _attach_subtitles(build: Build) -> None:
    root, language = build.settings.dataset.subtitles, build.settings.dataset.subtitle_language
    if language_code(language) is None:
        raise UserError(f"dataset.subtitle_language: `{language}` is not a language such as `en`")
    if root and root.is_file() and root.suffix.lower() not in SUBTITLE_SUFFIXES:
        cues = read_tvqa(root)
        index = NameIndex(cues)
        for video in build.videos:
            video.subtitles = (cues[name] or None) if (name := index.find(video.id)) else None
    elif root:
        files = SubtitleFiles(walk(root, SUBTITLE_SUFFIXES) if root.is_dir() else [root])
        index = NameIndex(files.names())
        for video in build.videos:
            chosen = files.choose(name, language) if (name := index.find(video.id)) else None
            video.subtitles = chosen[0] if chosen else None
    if root and not any(video.subtitles for video in build.videos) and build.videos:
        raise UserError(f"dataset.subtitles: {root} has none for the annotated videos, such as {build.videos[0].id}")
    bare = {video: video.source for video in build.videos if isinstance(video.source, Path) and not video.subtitles}
    beside = subtitles_beside(bare.values(), language)
    for video, path in bare.items():
        video.subtitles = beside[path][0] if path in beside else None
