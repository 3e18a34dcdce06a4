"""Reads a config's annotations, and finds the videos and subtitles that they name."""

from pathlib import Path

from ...base import limits
from ...base.errors import UserError
from ...base.text import json_records, read_text
from ...media.features import FeatureSource, find_features
from ...media.files import VIDEO_SUFFIXES, walk
from ...media.subtitle_files import SUBTITLE_SUFFIXES, SubtitleFiles, language_code, subtitles_beside
from ...media.subtitles import read_tvqa
from ..engine.dataset import Dataset, Extracted, Item, Query, Scope, Video
from ..engine.settings import DatasetSettings, Settings
from .annotations import read_annotations
from .clip_length import check_clip_length
from .names import NameIndex
from .notes import annotation_notes

SPLITS = ("train", "val", "test")
CORPUS_SPLITS = {"test": "test_public"}
"""The names in TVR's list of videos, where they differ from ours."""


def load_dataset(settings: Settings, needs_videos: bool = True, limit: int | None = None) -> Dataset:
    dataset = settings.dataset
    files = {split: path for split in SPLITS if (path := getattr(dataset, split))}
    _check_files(dataset, list(files), needs_videos)

    videos = _Videos(dataset)
    annotated = [videos.item(query, split) for split, path in files.items() for query in read_annotations(path)]
    if needs_videos:
        _check_videos(annotated, settings)
    doubt = check_clip_length(annotated, dataset.clip_seconds) if needs_videos and dataset.features else None

    items = [item for item in annotated if item.status != "missing video" or not needs_videos]
    if limit is not None:
        annotated = items = _pilot(items, limit)
    corpus = {
        split: videos.corpus(split, [item for item in items if item.split == split], whole=limit is None)
        for split in settings.evaluation.splits
        if split in files and settings.evaluation.corpus
    }
    bank = _bank(settings, videos)

    used = [item.video for item in annotated if item.video]
    used += [video for group in corpus.values() for video in group]
    used += [item.video for item in bank if item.video]
    subtitled = _with_subtitles(list(dict.fromkeys(used)), dataset)
    final = {
        item: Item(item.query, item.split, item.video and subtitled[item.video], item.status)
        for item in (*annotated, *bank)
    }
    annotated, items, bank = ([final[item] for item in group] for group in (annotated, items, bank))
    corpus = {split: [subtitled[video] for video in group] for split, group in corpus.items()}

    scopes = []
    for item in items:
        has_subtitles = item.video and item.video.subtitles and settings.language.match_subtitles
        if has_subtitles:
            scopes.append(Scope(item, item.video))
        if not has_subtitles or item.split in corpus:
            scopes.append(Scope(item))
    notes = [*annotation_notes(annotated), *filter(None, [doubt])]
    return Dataset(annotated, items, scopes, list(subtitled.values()), corpus, notes, needs_videos, bank)


def _check_files(dataset: DatasetSettings, splits: list[str], needs_videos: bool) -> None:
    if not splits:
        raise UserError("dataset: give at least one of `train`, `val` and `test`")
    needed = [*splits, "subtitles", "corpus"]
    if needs_videos:
        needed += ["videos", "features"]
    for name in needed:
        if (path := getattr(dataset, name)) and not path.exists():
            raise UserError(f"dataset.{name}: {path} does not exist")
    if needs_videos and not (dataset.videos or dataset.features):
        raise UserError("dataset: give `videos` or `features`, or stop at the priors with --until embed-priors")


def _check_videos(annotated: list[Item], settings: Settings) -> None:
    """Each split that is trained on or evaluated needs at least one of its videos."""
    used_splits = {*settings.evaluation.splits, *(("train", "val") if settings.learns else ())}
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

    def item(self, query: Query, split: str) -> Item:
        video = self.named(query.video) if query.video else None
        if video and video.source is None and self.sources:
            return Item(query, split, video, "missing video")
        return Item(query, split, video, "invalid span" if query.spans and not query.valid_spans else "ok")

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


def _with_subtitles(videos: list[Video], dataset: DatasetSettings) -> dict[Video, Video]:
    """Each video with its subtitles: those of `dataset.subtitles`, or else a file beside it."""
    if not dataset.use_subtitles:
        return {video: video for video in videos}
    root, language = dataset.subtitles, dataset.subtitle_language
    if language_code(language) is None:
        raise UserError(f"dataset.subtitle_language: `{language}` is not a language such as `en`")
    found: dict[Video, Path | list[tuple[str, float, float]] | Extracted] = {}
    if root and root.is_file() and root.suffix.lower() not in SUBTITLE_SUFFIXES:
        cues = read_tvqa(root)
        index = NameIndex(cues)
        found = {video: cues[name] for video in videos if (name := index.find(video.id)) and cues[name]}
    elif root:
        files = SubtitleFiles(walk(root, SUBTITLE_SUFFIXES) if root.is_dir() else [root])
        index = NameIndex(files.names())
        names = {video: name for video in videos if (name := index.find(video.id))}
        found = {video: chosen[0] for video, name in names.items() if (chosen := files.choose(name, language))}
    if root and videos and not found:
        raise UserError(f"dataset.subtitles: {root} has none for the annotated videos, such as {videos[0].id}")
    bare = {video: video.source for video in videos if isinstance(video.source, Path) and video not in found}
    beside = subtitles_beside(bare.values(), language)
    if dataset.extract_subtitles:
        found |= {video: Extracted(path) for video, path in bare.items() if path.is_file()}
    found |= {video: beside[path][0] for video, path in bare.items() if path in beside}
    return {video: Video(video.id, video.source, found.get(video)) for video in videos}
