"""Tells from a file's size or header that it will be refused, so that nobody need wait for it to be read or hashed."""

from pathlib import Path

from ..base import limits
from ..base.errors import OVER_A_LIMIT, RowError, UserError
from .features import FEATURE_SUFFIXES, FeatureSource, find_features
from .subtitle_files import SUBTITLE_SUFFIXES

QUICKLY_READ_BYTES = 64 * 2**20


def is_large_and_refused(path: Path) -> bool:
    """For a file of subtitles, features or video. It raises `OSError` if the file is gone."""
    size = path.stat().st_size
    suffix = path.suffix.lower()
    if suffix in SUBTITLE_SUFFIXES:
        return size > limits.SUBTITLE_BYTES
    if size <= QUICKLY_READ_BYTES:
        return False
    if suffix in FEATURE_SUFFIXES:
        return not any(map(_has_usable_shape, find_features(path).values()))
    return _is_video_over_a_limit(path)


def _has_usable_shape(features: FeatureSource) -> bool:
    try:
        features.rows()
    except UserError:
        return False
    return True


def _is_video_over_a_limit(path: Path) -> bool:
    from .containers import main_stream, open_video

    try:
        with open_video(path) as container:
            main_stream(container)
    except RowError as error:
        return error.reason == OVER_A_LIMIT
    return False
