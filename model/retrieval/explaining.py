"""From a chosen candidate to a Moment, which says what supports it and where.

The candidate comes from `candidates.py`. Its generator still holds every track's comparison with the query.
"""

import numpy as np

from .calibration import ABSENT
from .candidates import LOG_WEAK, Candidate, Source
from .hits import Moment, TimedEvent
from .matching import PICTURE


def explain(candidate: Candidate) -> Moment:
    generator = candidate.generator
    evidence = generator.evidence
    texts, parts_s = generator.texts, candidate.parts_s

    # For each track, the log-odds of each event, and for a track of lines the passage that gives them.
    log_odds = {PICTURE: evidence.picture.log_odds(texts, parts_s)}
    best_passages = {}
    for track, passages in evidence.passages.items():
        find = passages.best_at if candidate.source == Source.PASSAGE else passages.best_during
        best_passages[track], log_odds[track] = find(texts, parts_s)

    # An event is supported by its best track, and by any other that is likelier right than wrong.
    scoring_tracks = best_passages if candidate.source == Source.PASSAGE else log_odds
    enough = np.max([log_odds[track] for track in scoring_tracks], axis=0).clip(ABSENT + 1, 0)
    supports = {track: log_odds[track] >= enough for track in log_odds}
    matched = [track for track in supports if supports[track].any()]

    lines = {}
    has_no_line = np.ones(len(texts), bool)
    instants_s = evidence.picture.best_instants_s(texts, parts_s)
    for track, passages in evidence.passages.items():
        if track in matched:
            lines[track] = passages.lines_of(best_passages[track][supports[track]])
        has_no_line &= ~supports[track]
        middles_s = passages.times_s[best_passages[track]].mean(axis=1).clip(parts_s[:, 0], parts_s[:, 1])
        instants_s = np.where(log_odds[track] > log_odds[PICTURE], middles_s, instants_s)

    start_s = round(candidate.start_s, 3)
    end_s = min(round(candidate.end_s, 3), evidence.window.video_duration_s)
    surest_event = candidate.event_log_scores.argmax()
    return Moment(
        video=candidate.video,
        start_s=start_s,
        end_s=end_s,
        at_s=float(instants_s[surest_event].round(3).clip(start_s, end_s)),
        score=float(np.exp(candidate.log_score)),
        weak=candidate.is_weak,
        events=_events(candidate, instants_s, start_s, end_s),
        lines=lines,
        matched=matched,
        missing=evidence.picture.missing_words(texts[has_no_line], parts_s[has_no_line]),
        relevance=generator.relevance,
    )


def _events(candidate: Candidate, instants_s: np.ndarray, start_s: float, end_s: float) -> list[TimedEvent]:
    """With times to the millisecond, within the moment. A search by an example alone has no events."""
    query = candidate.generator.evidence.context.query
    times_s = np.column_stack([candidate.parts_s, instants_s]).round(3).clip(start_s, end_s).tolist()
    events = []
    for position, text in enumerate(candidate.generator.texts):
        if query.texts[text]:
            part_start_s, part_end_s, at_s = times_s[position]
            is_found = bool(candidate.event_log_scores[position] >= LOG_WEAK)
            events.append(TimedEvent(query.texts[text], part_start_s, part_end_s, is_found, at_s))
    return events
