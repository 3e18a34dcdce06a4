"""Which build is meant: the latest of a data set's main line, a pinned one, or one that the user names.

The main line is the builds that the nightly run follows and the views show. `views.sql` states the same rule in SQL.
"""

import dataclasses
import difflib

from ..base.errors import UserError
from . import manifests
from .manifests import BuildRecord
from .workspace import Workspace

SUGGESTIONS = 5


def pinned(records: list[BuildRecord], dataset: str) -> BuildRecord | None:
    pins = [(record.pinned, record) for record in records if record.dataset == dataset and record.pinned]
    return max(pins, key=lambda pin: pin[0])[1] if pins else None


def main_line(records: list[BuildRecord], dataset: str) -> list[BuildRecord]:
    """The data set's complete builds that are no experiment, newest first, as `records` are.

    With a pin, they are the pinned build, and the builds of its config that were made since.
    """
    line = [record for record in records if record.dataset == dataset and _may_be_latest(record)]
    pin = pinned(records, dataset)
    if not pin or not pin.pinned:
        return line
    followers = [record for record in line if record.config_id == pin.config_id and record.updated > pin.pinned]
    return followers if pin in followers else [*followers, pin]


def _may_be_latest(record: BuildRecord) -> bool:
    return record.kind == "build" and record.status == "complete" and not record.name and not record.oracle


def latest_by_dataset(workspace: Workspace) -> dict[str, BuildRecord]:
    """The data set that was built most recently comes first."""
    records = manifests.records(workspace)
    lines = {dataset: main_line(records, dataset) for dataset in dict.fromkeys(record.dataset for record in records)}
    return {dataset: line[0] for dataset, line in lines.items() if line}


def latest(workspace: Workspace, dataset: str | None = None) -> BuildRecord:
    """Of `dataset`, or else of the one that was built most recently."""
    for record in latest_by_dataset(workspace).values():
        if dataset in (None, record.dataset):
            return record
    known = _choices(manifests.records(workspace))
    raise UserError(f"{workspace.location} has no complete build without a name yet" + _listing("name one of", known))


def previous(workspace: Workspace, record: BuildRecord) -> BuildRecord | None:
    """The newest complete build before `record` that is no experiment."""
    records = manifests.records(workspace)
    candidates = [other for other in records if other.dataset == record.dataset and _may_be_latest(other)]
    if pinned(records, record.dataset):
        candidates = [other for other in candidates if other.config_id == record.config_id]
        candidates = [*main_line(records, record.dataset), *candidates]
    return next((other for other in candidates if other.updated < record.updated), None)


def baseline(workspace: Workspace, dataset: str, config_id: str) -> BuildRecord | None:
    """What a new build of that config is compared with: the latest, unless only an earlier one had the config."""
    records = manifests.records(workspace)
    line = main_line(records, dataset)
    candidates = [*line, *filter(_may_be_latest, records)]
    of_config = [record for record in candidates if record.config_id == config_id]
    return next(iter(of_config or line), None)


def find(workspace: Workspace, name: str) -> BuildRecord:
    """By its id, by the part of its id after the dash, or by the name of its run or variant.

    A name stands for its newest build, a complete one if there is any.
    """
    records = manifests.records(workspace)
    by_id = [record for record in records if name in (record.build_id, record.build_id.partition("-")[2])]
    by_name = [record for record in records if name == record.name]
    by_variant = [record for record in records if name == record.variant]
    if matches := by_id or by_name or by_variant:
        return max(matches, key=lambda record: (record.kind != "pilot", record.status == "complete"))
    known = _choices(records)
    near = difflib.get_close_matches(name, known, SUGGESTIONS)
    advice = _listing("did you mean", near) or _listing("the newest are", known) or "; there are none yet"
    raise UserError(f"no build has the id or name `{name}`{advice}")


def pin(workspace: Workspace, record: BuildRecord) -> None:
    if record.oracle:
        raise UserError(f"{record.label} saw the true moments, so it cannot be the latest build")
    if record.kind not in ("build", "ablation") or record.status != "complete":
        raise UserError(f"{record.label} is a {record.status} {record.kind}; only a complete build can be pinned")
    earlier = [other for other in manifests.records(workspace) if other.dataset == record.dataset and other.pinned]
    workspace.create()
    manifests.save(workspace, dataclasses.replace(record, pinned=manifests.now()), {})
    for other in earlier:
        if other.build_id != record.build_id:
            _clear_pin(workspace, other)


def unpin(workspace: Workspace, dataset: str | None = None) -> list[BuildRecord]:
    """Of `dataset`, or else of all. Returns the builds that were pinned."""
    pins = [record for record in manifests.records(workspace) if record.pinned and dataset in (None, record.dataset)]
    for record in pins:
        _clear_pin(workspace, record)
    return pins


def _clear_pin(workspace: Workspace, record: BuildRecord) -> None:
    manifests.save(workspace, dataclasses.replace(record, pinned=None), {})


def _choices(records: list[BuildRecord]) -> list[str]:
    """What a user can type to name a build, the newest first."""
    names = (name for record in records for name in (record.name, record.variant, record.build_id))
    return [name for name in dict.fromkeys(names) if name]


def _listing(words: str, names: list[str]) -> str:
    return f"; {words} {', '.join(names[:SUGGESTIONS])}" if names else ""
