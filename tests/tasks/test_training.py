import json
from pathlib import Path

import pytest
import torch
from mamba_vmr.model.network.moments import MomentModel
from mamba_vmr.tasks.training.loop import Trainer
from safetensors.torch import load_file
from support.projects import Project

FOUR_EPOCHS = ["train.epochs=4", "train.batch_size=8"]


def weights(summary):
    return load_file(Path(summary.checkpoint, "model.safetensors"))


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
    torch.testing.assert_close(weights(built.run(*FOUR_EPOCHS)), expected, atol=0, rtol=0)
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
    alone, together = (weights(built.run(*quiet, f"train.processes={count}", limit=20)) for count in (1, 2))
    start = weights(built.run(*quiet, "train.learning_rate=1e-12", limit=20))
    for part in ("members", "matcher"):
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
    assert summary.headline()[0]["R100@0.5"] > 50
