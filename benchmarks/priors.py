"""What priors add on held-out queries, with no generator: the controls, and each way to pool real clips."""

from pathlib import Path

import numpy as np
from mamba_vmr.model.retrieval.query import NEUTRAL_SHARE
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine.encoders import picture_encoder, sentence_encoder
from mamba_vmr.tasks.engine.runner import Observer
from mamba_vmr.tasks.pipeline import graph
from mamba_vmr.tasks.pipeline.controls import compare_priors
from mamba_vmr.tasks.pipeline.run import Pipeline
from mamba_vmr.tasks.priors.moments import moment_of, scene_of, with_true_moments, with_videos, without_scene
from mamba_vmr.tasks.priors.pooling import pool

from .inputs import dataset
from .measure import real_data, report

SAMPLES = (1, 4, 16, 64)


def main(work: Path) -> None:
    workspace = Workspace(work / "workspace")
    # As in the shipped config, the held-out actors are the test split. The split's name seeds `shuffled`.
    charades = dataset("charades", dataset__val=None, dataset__test=real_data() / "charades/val.txt")
    for settings in (charades, dataset("reels")):
        for row in compare_priors(settings, workspace, Observer()):
            gains = {f"gain in {metric}": f"{row.gains[metric]} {row.intervals[metric]}" for metric in row.intervals}
            report(f"{settings.dataset.name}, {row.prior}", **row.values, **gains)
    compare_pooling(workspace)


def compare_pooling(workspace: Workspace) -> None:
    """The AUC of a moment's frames against the rest of its video, with training moments in place of generated clips."""
    settings = dataset("charades")
    pipeline = Pipeline(settings, workspace, graph.choose("embed-videos"), kind="pilot")
    pipeline.run()
    moments = {"train": [], "val": []}
    for item in with_true_moments(pipeline.data.items):
        moments[item.split].append(moment_of(item, pipeline.bound["embed-videos"]))
    bank, queries = moments["train"], moments["val"]
    videos = dict(with_videos(workspace, bank + queries))

    differences = np.array([without_scene(moment, videos[moment]) for moment in bank])
    means = differences + np.array([scene_of(videos[moment]) for moment in bank])
    ways = {"as it is": means, "less the mean of all": means - means.mean(axis=0), "less its own video": differences}
    sentences, encoder = sentence_encoder(settings, workspace), picture_encoder(settings, workspace)
    captions = [query.caption for query in queries]
    cosines = sentences.embed(captions) @ sentences.embed([moment.caption for moment in bank]).T
    nearest = np.argsort(-cosines, axis=1, kind="stable")
    texts = encoder.embed_texts(captions)

    def mean_auc(priors: np.ndarray) -> float:
        """As in the untrained model, the text and the prior count equally."""
        values = []
        for query, text, prior in zip(queries, texts, priors, strict=True):
            video, (start_s, end_s) = videos[query], query.spans_s[0]
            inside = (video.middles_s >= start_s) & (video.middles_s < end_s)
            if inside.any() and not inside.all():
                curves = (np.array([text, prior]) - NEUTRAL_SHARE * encoder.neutral) @ video.vectors.T
                curve = (curves / curves.std(axis=1, keepdims=True)).sum(axis=0)
                values.append((curve[inside, None] > curve[~inside]).mean())
        return float(np.mean(values))

    report("the text alone", auc=mean_auc(texts))
    for way, samples in ways.items():
        report(way, **{f"{count} clips": mean_auc(pool(texts, samples[nearest[:, :count]])) for count in SAMPLES})
