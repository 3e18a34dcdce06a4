"""The largest inputs that are accepted. `docs/datasets.md` states them."""

QUERY_CHARACTERS = 2_000
TIMELINE_CUTS = 999  # An EDL numbers its events with three digits.
SUBTITLE_BYTES = 16 * 2**20
SUBTITLE_LINE_CHARACTERS = 4_000
ANNOTATION_BYTES = 2 * 2**30
FRAME_PIXELS = 8192 * 8192
VIDEO_SECONDS = 48 * 3600
FEATURE_VALUES = 2**28
LIBRARY_FILES = 1_000_000
