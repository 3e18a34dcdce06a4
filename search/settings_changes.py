"""Tells the user what a change of settings will cost, and has the library remember it.

`settings.py` lists the settings that are remembered, and `catalog/preferences.py` stores them.
"""

from collections.abc import Callable, Sequence

from ..model.retrieval.matching import PICTURE
from ..tasks.engine.models import pinned
from ..tasks.tracks.table import TRACKS
from .catalog.preferences import PreferencesFile
from .indexing.stages import Stages
from .settings import LibrarySettings
from .snapshot import Snapshot
from .snapshots import Snapshots


class SettingsChanges:
    def __init__(self, chosen: LibrarySettings, preferences: PreferencesFile, snapshots: Snapshots) -> None:
        self._chosen = chosen
        self._preferences = preferences
        self._snapshots = snapshots

    def apply(self, snapshot: Snapshot, tracks: Sequence[str], note: Callable[[str], None], is_lasting: bool) -> None:
        """Call it before `tracks` are indexed. Lasting settings are remembered, and so are a library's first."""
        remembered = self._preferences.read()
        changes = self._chosen.changes_from(remembered)
        if remembered.settings is None:
            self._tell_of_other_settings(snapshot, note)
            must_remember = is_lasting or self._are_the_librarys_own(snapshot)
        elif changes:
            cost = describe_cost(snapshot, tracks) or "nothing has to be indexed again"
            if is_lasting:
                scope = "The library remembers this, and keeps the earlier index too"
            else:
                scope = "This holds for one command; `index` would keep it"
            note(f"{'; '.join(changes)}: {cost}. {scope}.")
            must_remember = is_lasting
        else:
            return
        if must_remember:
            if changes:
                self._check_models(self._snapshots.stages)
            with self._preferences.changing() as preferences:
                preferences.settings = self._chosen.to_remember
                preferences.checkpoint = self._chosen.checkpoint
            self._snapshots.catalog.claim(snapshot.claims())

    def _tell_of_other_settings(self, snapshot: Snapshot, note: Callable[[str], None]) -> None:
        """For a library that has videos but remembers no settings, as one from an earlier release does."""
        cost = describe_cost(snapshot, [PICTURE])
        if cost:
            advice = "To use the earlier index instead, stop, and give `index` its settings once"
            note(f"the library was indexed with other settings, so {cost}. {advice}.")

    def _are_the_librarys_own(self, snapshot: Snapshot) -> bool:
        """Whether it is new, or was indexed with them. A checkpoint may only be on trial."""
        if self._chosen.checkpoint:
            return False
        return self._snapshots.catalog.is_empty() or (bool(snapshot.videos) and not snapshot.pending[PICTURE])

    def _check_models(self, stages: Stages) -> None:
        """A mistyped name must not be remembered."""
        stages.picture.check_decoder()
        for key in ("encoder.sentence_model", "encoder.speech_model"):
            if key in self._chosen.to_remember:
                pinned(stages.workspace, self._chosen.to_remember[key])


def describe_cost(snapshot: Snapshot, tracks: Sequence[str]) -> str | None:
    """Of the work that is due for videos that the library knew already. None if there is none."""
    parts, core_minutes = [], 0.0
    for name in tracks:
        durations_s = {
            file.content: rows.duration_s
            for file, rows in snapshot.lacking(name)
            if file.is_hashed and (name != PICTURE or rows.picture is None)
        }
        if durations_s:
            hours = sum(durations_s.values()) / 3600
            videos = "1 video" if len(durations_s) == 1 else f"{len(durations_s):,} videos"
            parts.append(f"the {name} of {videos} ({_describe_minutes(60 * hours)})")
            core_minutes += hours * TRACKS[name].core_minutes_an_hour
    if not parts:
        return None
    return f"{' and '.join(parts)} must be indexed, which takes one core roughly {_describe_minutes(core_minutes)}"


def _describe_minutes(minutes: float) -> str:
    if minutes >= 90:
        return f"{minutes / 60:,.1f} hours"
    if minutes >= 1.5:
        return f"{minutes:.0f} minutes"
    seconds = max(1, round(60 * minutes))
    return "1 second" if seconds == 1 else f"{seconds} seconds"
