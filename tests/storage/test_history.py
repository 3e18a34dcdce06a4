"""The main line, which the nightly run follows in Python and the views show in SQL."""

from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mamba_vmr.base.errors import UserError
from mamba_vmr.storage import history, manifests, views
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.pipeline import graph

START = datetime(2020, 1, 1)


def add(workspace, number, config_id="a", kind="build", status="complete", updated=None, **labels):
    record = manifests.BuildRecord(
        build_id=f"{number:04}-abc{number}",
        dataset="set",
        kind=kind,
        status=status,
        config_id=config_id,
        config="{}",
        bindings="",
        model_key=None,
        study=None,
        variant=None,
        stages=[],
        updated=updated or START + timedelta(days=number),
        **labels,
    )
    manifests.save(workspace, record, {})
    return record


def latest_in_sql(workspace):
    views.publish(workspace, graph.schemas())
    statement = "SELECT build_id FROM builds WHERE latest AND status = 'complete'"
    return [row["build_id"] for row in views.query(workspace, graph.schemas(), statement)]


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.create()
    return workspace


@pytest.mark.parametrize("experiment", [{"name": "quick"}, {"oracle": True}, {"kind": "pilot"}, {"status": "failed"}])
def test_an_experiment_is_never_the_latest(workspace, experiment):
    main = add(workspace, 1)
    add(workspace, 2, "b", **experiment)
    assert history.latest(workspace) == main and latest_in_sql(workspace) == [main.build_id]


def test_a_pin_holds_until_its_config_is_built_again_and_other_configs_do_not_count(workspace):
    old, newer = add(workspace, 1, name="chosen"), add(workspace, 2)
    history.pin(workspace, old)
    other = add(workspace, 3, "b", updated=manifests.now())
    assert latest_in_sql(workspace) == [history.latest(workspace).build_id] == [old.build_id]
    again = add(workspace, 4, updated=manifests.now())
    assert history.latest(workspace) == again and history.previous(workspace, again).build_id == old.build_id
    history.pin(workspace, other)
    assert [record.build_id for record in history.unpin(workspace)] == [other.build_id]
    assert history.previous(workspace, other) == newer


BUILDS = st.fixed_dictionaries(
    {
        "config_id": st.sampled_from("ab"),
        "kind": st.sampled_from(["build", "build", "pilot"]),
        "status": st.sampled_from(["complete", "complete", "partial"]),
        "name": st.sampled_from([None, None, "named"]),
        "oracle": st.sampled_from([None, False, True]),
    }
)


@settings(max_examples=15)
@given(st.lists(st.tuples(BUILDS, st.booleans()), min_size=1, max_size=6))
def test_python_and_sql_choose_the_same_latest_build(tmp_path_factory, steps):
    workspace = Workspace(tmp_path_factory.mktemp("workspace"))
    workspace.create()
    for number, (fields, is_pinned) in enumerate(steps):
        record = add(workspace, number, updated=manifests.now(), **fields)
        if is_pinned and (record.kind, record.status) == ("build", "complete") and not record.oracle:
            history.pin(workspace, record)
    assert latest_in_sql(workspace) == [record.build_id for record in history.latest_by_dataset(workspace).values()]


def test_a_build_is_found_by_id_or_name_and_a_mistake_lists_the_near_ones(workspace):
    first, quick, _ = (
        add(workspace, 1),
        add(workspace, 2, name="quick"),
        add(workspace, 3, name="quick", status="failed"),
    )
    assert [history.find(workspace, name) for name in ("0001-abc1", "abc1", "quick")] == [first, first, quick]
    with pytest.raises(UserError, match=r"^no build has the id or name `quik`; did you mean quick$"):
        history.find(workspace, "quik")
    with pytest.raises(UserError, match="the newest are quick, 0003-abc3"):
        history.find(workspace, "zzz")


@pytest.mark.parametrize("fields", [{"oracle": True}, {"kind": "pilot"}, {"status": "partial"}])
def test_only_a_complete_build_without_an_oracle_can_be_pinned(workspace, fields):
    with pytest.raises(UserError, match="0001-abc1"):
        history.pin(workspace, add(workspace, 1, **fields))
    assert history.unpin(workspace) == []
