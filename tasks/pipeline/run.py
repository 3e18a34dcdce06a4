"""Takes a config through the chosen stages: plan, check, compute, record."""

import contextlib
import functools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from ...base.errors import UserError
from ...storage import leases, manifests, views
from ...storage.files import unique_name
from ...storage.keys import digest
from ...storage.tables import open_table
from ...storage.workspace import MARKER, Workspace
from ..datasets.load import load_dataset
from ..engine import cards, residents, runner
from ..engine.demand import Demand, Failure, Ledger, LostRowsError
from ..engine.runner import Observer, Tally
from ..engine.settings import Settings
from ..engine.shards import FAILURES, Executor
from ..evaluation.results import metric_rows
from ..training.train import MODEL, check_inputs, model_folder
from . import graph, manifest

FAILED_SHARE = 0.05
BRIEF_S = 15
WAITING = "waiting for process {0.pid} on {0.host}, which is working on the same rows"


@dataclass(frozen=True)
class Estimate:
    stage: str
    cached: int
    to_compute: int
    seconds: float


@dataclass
class Summary:
    build_id: str
    status: str
    tallies: list[Tally]
    failures: list[Failure]
    notes: list[str]
    metrics: list[dict[str, Any]] = field(default_factory=list)
    checkpoint: str | None = None
    problem: str | None = None
    """Why the build failed."""

    def failures_by_reason(self) -> list[list[Failure]]:
        """Grouped by stage and reason, the largest group first."""
        groups: dict[tuple[str, str], list[Failure]] = {}
        for failure in self.failures:
            groups.setdefault((failure.stage, failure.reason), []).append(failure)
        return sorted(groups.values(), key=len, reverse=True)

    def headline(self) -> list[dict[str, Any]]:
        """A row of metrics for each split and task. `answered NAME` leaves out the queries without an answer."""
        rows: dict[tuple[str, str], dict[str, Any]] = {}
        for metric in self.metrics:
            if (prefix := {"all": "", "answered": "answered "}.get(metric["subset"])) is not None:
                place = {name: metric[name] for name in ("split", "task", "held_out")}
                row = rows.setdefault((metric["split"], metric["task"]), place)
                row |= {f"{prefix}queries": metric["queries"], prefix + metric["metric"]: metric["value"]}
        return list(rows.values())


def duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:.0f} h"
    )


class Pipeline:
    def __init__(
        self,
        settings: Settings,
        workspace: Workspace,
        stages: Sequence[str] = tuple(graph.STAGES),
        *,
        limit: int | None = None,
        retry_failed: bool = False,
        kind: str = "build",
        study: str | None = None,
        variant: str | None = None,
        name: str | None = None,
    ) -> None:
        """Reads the annotations and sees what is stored. It computes nothing."""
        self.settings, self.workspace, self.retry_failed = settings, workspace, retry_failed
        self.chosen = [name for name in graph.with_ancestors(stages) if name in stages]
        self.labels = {"kind": "pilot" if limit else kind, "study": study, "variant": variant, "name": name}
        self.stages = {name: stage(settings, workspace) for name, stage in graph.STAGES.items()}
        needed = graph.with_ancestors(stages)
        self.data = load_dataset(settings, "embed-videos" in needed, limit)
        self._notes = [*self.data.notes, *(check_inputs(self.data, settings, workspace) if "train" in needed else ())]
        self._method = manifest.method_id(self.stages) if "evaluate" in needed else None
        self._survey_all()
        if not settings.prior.is_rendered and self.tallies["fuse"].left and not self.tallies["decompose"].left:
            self._notes.append(
                f"the `{settings.prior.source}` prior does not use render.txt or anything else that `fuse` reads, "
                "so the new rows of `fuse` change no result"
            )

    @property
    def notes(self) -> list[str]:
        of_stages = (note for name, stage in self.stages.items() for note in stage.notes(self.data, self.bound[name]))
        return list(dict.fromkeys([*self._notes, *of_stages]))

    @property
    def model_key(self) -> str | None:
        return manifest.known(self.bound, "train", MODEL)

    def plan(self) -> list[Estimate]:
        return [
            Estimate(name, tally.cached, tally.left, tally.left and round(tally.left * self._pace(name), 1))
            for name in self.chosen
            for tally in [self.tallies[name]]
        ]

    def describe_work(self) -> str | None:
        if not (work := [estimate for estimate in self.plan() if estimate.to_compute]):
            return None
        rows = ", ".join(f"{estimate.stage} {estimate.to_compute}" for estimate in work)
        return f"rows to compute: {rows}; about {duration(sum(estimate.seconds for estimate in work))} on one device"

    @property
    def has_work(self) -> bool:
        return any(self.tallies[name].left for name in self.chosen)

    @property
    def is_brief(self) -> bool:
        """Whether the work left is known, from measured rows, to take less time than Prefect does to start."""
        left = {name: self.tallies[name].left for name in self.chosen if self.tallies[name].left}
        return sum(rows * (self.stages[name].measured_seconds() or math.inf) for name, rows in left.items()) < BRIEF_S

    @property
    def needs_prefect(self) -> bool:
        """Brief work is done at once, unless it is meant for a server or a cluster that the user has set up."""
        elsewhere = self.settings.run.scheduler or os.environ.get("PREFECT_API_URL")
        return self.has_work and (bool(elsewhere) or not self.is_brief)

    def check(self) -> None:
        """Stop before any work if an input, a GPU, a server or a model is missing."""
        for name in graph.with_ancestors(self.chosen):
            if (
                name not in self.chosen
                and self.tallies[name].todo
                and any(self.tallies[n].waiting for n in self.chosen)
            ):
                rows = len(self.tallies[name].todo)
                raise UserError(f"{self.chosen[0]} needs {rows} more rows of {name}; run the stages before it too")
        if self.settings.run.device == "cuda" and self.has_work and not self.settings.run.scheduler:
            residents.device(self.settings)
        for name in self.chosen:
            if self.tallies[name].left:
                self.stages[name].check(self.data)

    def run(
        self, executor: Executor | None = None, observer: Observer | None = None, budget_s: float = math.inf
    ) -> Summary:
        """`budget_s` limits the time spent on rendering. A failed build is returned, not raised."""
        executor, observer, build_id = executor or Executor(), observer or Observer(), unique_name()
        waited = []

        def on_wait(lease: leases.Lease) -> None:
            waited.append(lease)
            observer.note(WAITING.format(lease))

        with leases.hold(self.workspace, manifest.config_id(self.settings), on_wait):
            views.publish(self.workspace, graph.schemas())
            self._tidy()
            if waited:
                self._survey_all()
            try:
                worked = self._compute(build_id, executor, observer, budget_s)
            except Exception:
                with contextlib.suppress(OSError):
                    self._tidy()
                    self._record(build_id, "running")
                raise
            self._tidy()
            return self._finish(build_id, worked)

    def _compute(self, build_id: str, executor: Executor, observer: Observer, budget_s: float) -> bool:
        """Whether there was anything to do."""
        computed: set[str] = set()
        with contextlib.ExitStack() as held:
            held.callback(residents.release)
            take_cards = functools.cache(lambda: held.enter_context(cards.turn(self.settings, observer.note)))
            for name, stage in self.stages.items():
                if computed.intersection(graph.with_ancestors([name])):
                    self._survey(name)
                if name not in self.chosen or not (keys := [row.key for row in self.tallies[name].todo]):
                    continue
                if not (computed or self.is_brief) or self._pace(name) * len(keys) > 60:
                    self._record(build_id, "running")
                computed.add(name)
                if stage.uses_gpu():  # Before the rows, or two runs might each wait for the other.
                    take_cards()
                with leases.hold(self.workspace, stage.variant, lambda by: observer.note(WAITING.format(by)), keys):
                    self._count(name)  # Another config may have stored some of them by now.
                    budget = budget_s if name == "render" else math.inf
                    runner.compute(stage, self.tallies[name], self.ledger, executor, observer, budget)
        return bool(computed)

    def _pace(self, name: str) -> float:
        return runner.seconds_per_row(self.stages[name])

    def _survey_all(self) -> None:
        self.ledger = Ledger()
        self.bound = {name: Demand(stage, self.ledger) for name, stage in self.stages.items()}
        self.tallies: dict[str, Tally] = {}
        try:
            for name in self.stages:
                self._survey(name)
        except LostRowsError:  # Their table passes over that file from now on.
            self._survey_all()
        finally:
            if self.workspace.exists(MARKER):
                self.workspace.hashes.save()

    def _survey(self, name: str) -> None:
        demand = self.bound[name]
        for rows in demand.unready_rows.values():
            rows.clear()
        demand.keys.update(self.stages[name].bind(self.data, self.bound, demand))
        self._count(name)

    def _count(self, name: str) -> None:
        retry = self.retry_failed and name in self.chosen
        self.tallies[name] = runner.survey(self.stages[name], self.bound[name], self.ledger, retry)

    def _tidy(self) -> None:
        damaged = []
        for name in (*self.stages, FAILURES):
            (table := open_table(self.workspace, name)).merge_small()
            damaged += table.tidy()
        for file in damaged + manifests.set_aside_damaged(self.workspace):
            self._notes.append(runner.SET_ASIDE.format(file))

    def _finish(self, build_id: str, worked: bool) -> Summary:
        self.workspace.hashes.save()
        tallies = [self.tallies[name] for name in self.chosen]
        problems = [
            f"{tally.failed} of {total} rows of {tally.stage} failed"
            for tally in tallies
            if tally.failed > FAILED_SHARE * (total := tally.cached + tally.computed + tally.failed + tally.left)
        ]
        problems += [
            f"{t.stage} stopped after repeated failures" for t in tallies if t.todo and t.failed >= runner.OUTAGE_ROWS
        ]
        problems += [
            f"every row of {t.stage} lacks an input that failed"
            for t in tallies
            if t.blocked and not t.cached + t.computed + t.left
        ]
        status = "failed" if problems else "partial" if any(tally.left for tally in tallies) else "complete"
        build_id, metrics = self._record(build_id, status, reuse=not worked)
        model = self.model_key
        checkpoint = self.workspace.path(model_folder(model)) if model and model in self.ledger.done else None
        needed = graph.with_ancestors(self.chosen)
        failures = [failure for failure in self.ledger.failed.values() if failure.stage in needed]
        return Summary(build_id, status, tallies, failures, self.notes, metrics, checkpoint, next(iter(problems), None))

    def _record(self, build_id: str, status: str, reuse: bool = False) -> tuple[str, list[dict[str, Any]]]:
        """Store the manifest. With `reuse`, a build that says the same is kept in its place, and only marked as new."""
        parts, config_id = manifest.bindings(self.data, self.bound, self.ledger), manifest.config_id(self.settings)
        complete = status != "running" and not self.tallies["evaluate"].left
        parts["metrics"] = metric_rows(self.workspace, parts["queries"], self.settings.is_trained) if complete else []
        content = digest(parts, self.labels)
        earlier = [
            r for r in manifests.records(self.workspace) if (r.config_id, r.kind) == (config_id, self.labels["kind"])
        ]
        same = next((record for record in earlier if reuse and record.bindings == content), None)
        record = manifests.BuildRecord(
            build_id=same.build_id if same else build_id,
            dataset=self.settings.dataset.name,
            status=status,
            config_id=config_id,
            config=self.settings.model_dump_json(exclude_unset=True),
            bindings=content,
            model_key=self.model_key,
            stages=self._stages_so_far(earlier),
            updated=datetime.now(UTC).replace(tzinfo=None),
            workspace=self.workspace.location,
            method=manifest.EARLIER[1] if MODEL in self.bound["train"].details else self._method,
            **self.labels,
        )
        manifests.save(self.workspace, record, {} if same else parts)
        return record.build_id, parts["metrics"]

    def _stages_so_far(self, earlier: list[manifests.BuildRecord]) -> list[str]:
        """A partial run extends what its config has built, so the nightly run replays all of it."""
        done = {name for record in earlier if record.status == "complete" for name in record.stages}
        return graph.with_ancestors(done & set(graph.STAGES) | set(self.chosen))
