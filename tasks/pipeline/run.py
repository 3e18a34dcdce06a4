"""Takes a config through the chosen stages: plan, check, compute, record."""

import contextlib
import functools
import json
import math
import os
from collections.abc import Sequence
from typing import Any

from ...base.errors import UserError
from ...storage import history, leases, manifests, views
from ...storage.files import unique_name
from ...storage.keys import digest
from ...storage.tables import open_table
from ...storage.workspace import MARKER, Workspace
from ..datasets.load import load_dataset
from ..engine import cards, devices, residents, runner
from ..engine.config import resolved
from ..engine.dataset import Dataset
from ..engine.demand import Demand, Ledger, LostRowsError
from ..engine.executors import Executor
from ..engine.runner import Observer, Tally
from ..engine.settings import Settings
from ..engine.shards import FAILURES
from ..evaluation.results import metric_rows
from ..language.fuse import Fuse
from ..language.score_subtitles import ScoreSubtitles
from ..training.saved import model_folder
from ..training.train import MODEL, Train, check_inputs
from . import graph, manifest
from .summary import Estimate, Summary, duration

FAILED_SHARE = 0.05
BRIEF_S = 15
WAITING = "waiting for process {0.pid} on {0.host}, which is working on the same rows"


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
        data: Dataset | None = None,
    ) -> None:
        """Reads the annotations, unless `data` is given, and sees what is stored. It computes nothing."""
        self.settings, self.workspace, self.retry_failed = settings, workspace, retry_failed
        needed = graph.with_ancestors(stages)
        self.chosen = [name for name in needed if name in stages]
        self.labels = {"kind": "pilot" if limit else kind, "study": study, "variant": variant, "name": name}
        self.config_id = manifest.config_id(settings)
        self.stages = {name: stage(settings, workspace) for name, stage in graph.STAGES.items()}
        self.data = data or load_dataset(settings, "embed-videos" in needed, limit, workspace)
        self.opening_notes = list(self.data.notes)
        """What the user should know before the work starts."""
        if "train" in needed:
            self.opening_notes += check_inputs(self.data, settings, workspace)
        self._damage_notes: list[str] = []
        self._survey_all()
        self._method = manifest.method_id(self.stages) if "evaluate" in needed else None
        if not settings.prior.is_rendered and self.tallies["fuse"].left and not self.tallies["decompose"].left:
            self.opening_notes.append(
                f"the `{settings.prior.source}` prior does not use render.txt or anything else that `fuse` reads, "
                "so the new rows of `fuse` change no result"
            )

    @property
    def notes(self) -> list[str]:
        of_stages = (note for name, stage in self.stages.items() for note in stage.notes(self.data, self.bound[name]))
        return list(dict.fromkeys([*self.opening_notes, *self._damage_notes, *of_stages]))

    @property
    def model_key(self) -> str | None:
        return manifest.known(self.bound, "train", MODEL)

    def plan(self) -> list[Estimate]:
        estimates = []
        for name in self.chosen:
            tally = self.tallies[name]
            seconds = round(tally.left * self.pace(name), 1) if tally.left else 0
            estimates.append(Estimate(name, tally.cached, tally.left, seconds, is_bound=tally.waiting > 0))
        return estimates

    def pace(self, stage: str) -> float:
        """The seconds that a row of `stage` is expected to take."""
        return runner.seconds_per_row(self.stages[stage])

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
        if any(self.tallies[name].waiting for name in self.chosen):
            for name in graph.with_ancestors(self.chosen):
                if name not in self.chosen and (rows := len(self.tallies[name].todo)):
                    raise UserError(f"{self.chosen[-1]} needs {rows} more rows of {name}; run the stages before it too")
        if self.settings.run.device in ("cuda", "mps") and self.has_work and not self.settings.run.scheduler:
            devices.device(self.settings)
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

        with leases.hold(self.workspace, self.config_id, on_wait):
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
                if not (computed or self.is_brief) or self.pace(name) * len(keys) > 60:
                    self._record(build_id, "running")
                computed.add(name)
                if stage.uses_gpu():  # Before the rows, or two runs might each wait for the other.
                    take_cards()
                with leases.hold(self.workspace, stage.variant, lambda by: observer.note(WAITING.format(by)), keys):
                    self._count(name)  # Another config may have stored some of them by now.
                    budget = budget_s if name == "render" else math.inf
                    runner.compute(stage, self.tallies[name], self.ledger, executor, observer, budget)
        return bool(computed)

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
            self._damage_notes.append(runner.SET_ASIDE.format(file))

    def _finish(self, build_id: str, worked: bool) -> Summary:
        self.workspace.hashes.save()
        tallies = [self.tallies[name] for name in self.chosen]
        problem = self._problem()
        status = "failed" if problem else "partial" if any(tally.left for tally in tallies) else "complete"
        record, metrics = self._record(build_id, status, reuse=not worked)
        model = self.model_key
        checkpoint = self.workspace.path(model_folder(model)) if model and model in self.ledger.done else None
        needed = graph.with_ancestors(self.chosen)
        failures = [failure for failure in self.ledger.failed.values() if failure.stage in needed]
        notes = self.notes + self._pin_notes(record)
        oracle = self.settings.prior.is_oracle
        return Summary(record.build_id, status, tallies, failures, notes, metrics, checkpoint, problem, oracle)

    def _problem(self) -> str | None:
        """Why the build has failed, if it has."""
        tallies = [self.tallies[name] for name in self.chosen]
        for tally in tallies:
            total = tally.cached + tally.computed + tally.failed + tally.left
            if tally.failed > FAILED_SHARE * total:
                return f"{tally.failed} of {total} rows of {tally.stage} failed"
        for tally in tallies:
            if tally.todo and tally.failed >= runner.OUTAGE_ROWS:
                return f"{tally.stage} stopped after repeated failures"
        for tally in tallies:
            if tally.blocked and not tally.cached + tally.computed + tally.left:
                return f"every row of {tally.stage} lacks an input that failed"
        if "evaluate" in self.chosen and not self.tallies["evaluate"].left:
            answer_keys = self.bound["evaluate"].keys
            answered = {item.split for (item, _), key in answer_keys.items() if key in self.ledger.done}
            if unanswered := {item.split for item, _ in answer_keys} - answered:
                return f"no query of {min(unanswered)} has an answer, as all of its videos or queries failed"
        return None

    def _pin_notes(self, record: manifests.BuildRecord) -> list[str]:
        pinned = history.pinned(manifests.records(self.workspace), record.dataset)
        if pinned and pinned.config_id != record.config_id and record.kind == "build" and not record.name:
            return [f"{record.dataset} is pinned to {pinned.label}, so this build of another config is not the latest"]
        return []

    def _record(
        self, build_id: str, status: str, reuse: bool = False
    ) -> tuple[manifests.BuildRecord, list[dict[str, Any]]]:
        """Store the manifest. With `reuse`, a build that says the same is kept in its place, and only marked as new."""
        settings = self.settings
        parts = manifest.bindings(self.data, self.bound, self.ledger)
        is_evaluated = status != "running" and not self.tallies["evaluate"].left
        parts["metrics"] = metric_rows(self.workspace, parts["queries"], settings.learns) if is_evaluated else []
        config, prompts = self._as_used()
        content = digest(parts, self.labels, prompts)

        config_id, kind = self.config_id, self.labels["kind"]
        earlier = [old for old in manifests.records(self.workspace) if (old.config_id, old.kind) == (config_id, kind)]
        same = next((old for old in earlier if reuse and old.bindings == content), None)
        record = manifests.BuildRecord(
            build_id=same.build_id if same else build_id,
            dataset=settings.dataset.name,
            status=status,
            config_id=config_id,
            config=settings.model_dump_json(exclude_unset=True),
            resolved=json.dumps(config),
            prompts=json.dumps(prompts),
            bindings=content,
            model_key=self.model_key,
            stages=self._stages_so_far(earlier),
            updated=manifests.now(),
            workspace=self.workspace.location,
            method=self._method,
            experiment=manifest.experiment_id(settings, parts["queries"], parts["videos"], self._method),
            oracle=settings.prior.is_oracle,
            pinned=same.pinned if same else None,
            **self.labels,
        )
        manifests.save(self.workspace, record, {} if same else parts)
        return record, parts["metrics"]

    def _as_used(self) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
        """The whole config and the prompts' text, as the stages read them when the run began."""
        scorer, fuse, train = (self.stages[name] for name in ("score-subtitles", "fuse", "train"))
        assert isinstance(scorer, ScoreSubtitles) and isinstance(fuse, Fuse) and isinstance(train, Train)
        config = resolved(self.settings, train.network, train.recipe)
        config["language"]["scoring"] = scorer.scoring
        return config, fuse.prompts

    def _stages_so_far(self, earlier: list[manifests.BuildRecord]) -> list[str]:
        """A partial run extends what its config has built, so the nightly run replays all of it."""
        done = {name for record in earlier if record.status == "complete" for name in record.stages}
        return graph.with_ancestors(done & set(graph.STAGES) | set(self.chosen))
