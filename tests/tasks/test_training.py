import json
from pathlib import Path

import pytest
import torch
from mamba_vmr.model.network.moments import MomentModel
from mamba_vmr.tasks.engine.runner import Observer
from mamba_vmr.tasks.training.loop import Trainer
from safetensors.torch import load_file
from support.projects import Project
from tensorboardX.proto.event_pb2 import Event

FOUR_EPOCHS = ["train.epochs=4", "train.batch_size=8"]


def weights(summary):
    return load_file(Path(summary.checkpoint, "model.safetensors"))


class Heard(Observer):
    def __init__(self):
        self.lines = []

    def advance(self, stage, done, doing=""):
        self.lines += [(done, doing)] * bool(doing)


def curve(summary, tag):
    """From TensorBoard's records: a length, its checksum, an event and its checksum."""
    (file,) = Path(summary.checkpoint).glob("demo,seed=0,*/events.out.tfevents.*")
    data, points = file.read_bytes(), []
    while data:
        size = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        points += [(event.step, value.simple_value) for value in event.summary.value if value.tag == tag]
    return points


def history(project):
    ((epochs, best),) = project.sql(
        "SELECT history, best_epoch FROM rows_train r JOIN builds ON key = model_key WHERE latest"
    )
    return json.loads(epochs), best


def test_training_resumes_from_its_last_epoch_to_the_same_weights_and_another_seed_differs(
    built, tmp_path, monkeypatch
):
    import shutil

    twin = Project(shutil.copytree(built.folder, tmp_path / "twin"))
    expected, train_epoch, epochs = weights(twin.run(*FOUR_EPOCHS)), Trainer._train_epoch, []

    def interrupted(trainer, stepper):
        epochs.append(len(trainer.history))
        if epochs == [0, 1, 2]:
            raise KeyboardInterrupt
        return train_epoch(trainer, stepper)

    monkeypatch.setattr(Trainer, "_train_epoch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        built.run(*FOUR_EPOCHS)
    summary = built.pipeline(*FOUR_EPOCHS).run(observer=(heard := Heard()))
    torch.testing.assert_close(weights(summary), expected, atol=0, rtol=0)
    assert heard.lines == [(share, f"epoch {n} of 4, resumed after epoch 2") for share, n in ((0.5, 3), (0.75, 4))]
    assert curve(summary, "train/loss") == [(e["epoch"], pytest.approx(e["loss"])) for e in history(built)[0]]
    assert epochs == [0, 1, 2, 2, 3] and [e["loss"] for e in history(built)[0]] == [e["loss"] for e in history(twin)[0]]
    other = weights(built.run(*FOUR_EPOCHS, "train.seed=1"))
    assert not torch.equal(other["members.0.heads.weight"], expected["members.0.heads.weight"])


def test_training_stops_early_on_sumr_and_keeps_the_best_epoch(built, monkeypatch):
    scores = iter([10, 30, 20, 29, 99])
    monkeypatch.setattr(Trainer, "_validate", lambda _: {"SumR@0.7": next(scores)})
    summary = built.run("train.epochs=9", "train.patience=2")
    epochs, best = history(built)
    assert (len(epochs), best) == (4, 2) and json.loads(Path(summary.checkpoint, "model.json").read_text())[
        "epoch"
    ] == 2


def test_a_non_finite_loss_stops_training_and_keeps_the_last_good_checkpoint(built, monkeypatch):
    forward, factors = MomentModel.forward, iter([1, 1, float("nan")])
    monkeypatch.setattr(MomentModel, "forward", lambda *arguments: forward(*arguments) * next(factors))
    summary = built.run("train.epochs=5")
    (failure,) = summary.failures
    assert summary.status == "failed" and "stopped in epoch 3" in failure.message
    kept = load_file(Path(failure.message.partition("is kept in ")[2].partition(";")[0], "model.safetensors"))
    assert all(tensor.isfinite().all() for tensor in kept.values())


def test_two_processes_train_as_one_does(built):
    quiet = [
        *FOUR_EPOCHS,
        "model.dropout=0",
        "model.input_dropout=0",
        "train.augment=false",
        "dataset.val=",
        "train.batch_size=32",
    ]
    alone = weights(built.run(*quiet, "train.processes=1", limit=20))
    together = weights(built.pipeline(*quiet, "train.processes=2", limit=20).run(observer=(heard := Heard())))
    assert heard.lines[-1] == (0.75, "epoch 4 of 4")
    start = weights(built.run(*quiet, "train.learning_rate=1e-12", limit=20))
    # The regressions are left out. Each process fits them alone, and rounding moves them more than four steps would.
    for part in ("members", ("matcher.clip_in", "matcher.query_in")):
        moves = (
            torch.cat([(end[name] - start[name]).ravel() for name in start if name.startswith(part)])
            for end in (alone, together)
        )
        assert torch.cosine_similarity(*moves, 0) > 0.99


def test_the_paper_preset_is_the_papers_network_and_recipe(built):
    built.config.write_text(built.config.read_text().partition("[train]")[0])
    summary = built.run("model.preset=paper", "train.epochs=1")
    about = json.loads(Path(summary.checkpoint, "model.json").read_text())
    paper = {
        "width": 512,
        "layers": 4,
        "d_state": 16,
        "boundary_loss": 1,
        "relevance_loss": 0.5,
        "contrastive_loss": 0.1,
    }
    assert about["network"].items() >= (paper | {"beam_width": 5, "contrastive_temperature": 0.07}).items()
    assert (about["recipe"]["learning_rate"], about["recipe"]["batch_size"]) == (1e-4, 32)
    assert about["network"].items() >= {"head": "boundaries", "gate": "matched", "members": 1, "expand": 2}.items()
    assert about["recipe"].items() >= {"weight_decay": 0.01, "augment": False, "average": False}.items()
    assert built.settings("model.preset=paper").recipe.epochs == 20
    # The weights are those of that network, and Adam's one step moved each by that learning rate.
    trained = weights(summary)
    start = weights(built.run("model.preset=paper", "train.epochs=1", "train.learning_rate=1e-12"))
    layers = {name.split(".")[4]: w.shape for name, w in trained.items() if name.endswith("out_proj.weight")}
    assert not any("line_in" in name for name in trained) and about["inputs"]["sentence_width"] > 0
    assert layers == dict.fromkeys("0123", (512, 1024)) and "members.0.refine.0.weight" in trained
    moved = (trained["members.0.heads.weight"] - start["members.0.heads.weight"]).abs()
    assert moved.median().item() == pytest.approx(1e-4, rel=0.01)
