import json
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import open_clip
import pytest
import torch
from mamba_vmr.media.sound import Sound
from mamba_vmr.model.encoders import engines, speech, trials
from mamba_vmr.model.encoders.conversion import to_graph, with_int8_weights
from mamba_vmr.model.encoders.engines import VERDICT, Engine, read_verdict
from mamba_vmr.model.encoders.graphs import Graph, import_openvino
from mamba_vmr.model.encoders.picture import PictureEncoder
from mamba_vmr.model.encoders.trials import Trial, judge
from mamba_vmr.tasks.engine.models import pinned
from mamba_vmr.tasks.engine.settings import Settings
from mamba_vmr.tasks.video.embed import embed_video
from support.footage import ball

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.trace")

PICTURES = np.random.default_rng(0).integers(0, 256, (11, 8, 16, 3), np.uint8)
EXAMPLE = torch.tensor(PICTURES[:2])


class Layer(torch.nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.linear = torch.nn.Linear(8 * 16 * 3, 64).requires_grad_(False)

    def forward(self, pictures):
        return self.linear(pictures.float().flatten(1) / 128 - 1)

    def run(self, pictures):
        return self(torch.tensor(pictures)).numpy()


@pytest.fixture
def verdict_of(tmp_path, monkeypatch):
    """Judges graphs of `Layer` as if each took so many seconds."""

    def verdict_of(graphs, **seconds):
        monkeypatch.setattr(trials, "_cpu_seconds", lambda runs, _: {name: seconds[name] for name in runs})
        return judge(Trial(PICTURES, Layer().run(PICTURES), Layer().run, graphs), tmp_path)

    return verdict_of


def test_the_fastest_graph_that_is_right_is_kept_and_runs_any_number_of_pictures(verdict_of, tmp_path):
    graph = to_graph(Layer(), EXAMPLE)
    verdict = verdict_of({"float": graph, "int8": with_int8_weights(graph)}, plain=3, float=2, int8=1)
    assert verdict["chosen"] == "int8" and {file.stem for file in tmp_path.iterdir()} == {"int8"}
    assert (tmp_path / "int8.bin").stat().st_size < 1.2 * Layer().linear.weight.numel()
    for count in (1, 8, 11):
        found = Graph(tmp_path / "int8.xml")(PICTURES[:count])
        np.testing.assert_allclose(found, Layer().run(PICTURES[:count]), atol=0.02)


def test_a_graph_that_is_wrong_cannot_run_or_is_slower_loses(verdict_of, tmp_path):
    right, wrong = to_graph(Layer(), EXAMPLE), to_graph(Layer(seed=1), EXAMPLE)
    assert verdict_of({"float": right, "int8": wrong}, plain=3, float=2, int8=1)["chosen"] == "float"
    assert verdict_of({"float": right}, plain=1, float=2)["chosen"] is None
    verdict = verdict_of({"float": to_graph(Layer(), EXAMPLE.transpose(1, 2))}, plain=2, float=1)
    assert verdict["chosen"] is None and "shape" in verdict["errors"]["float"]
    assert not list(tmp_path.iterdir())


def test_a_damaged_graph_gives_way_to_the_plain_path_and_is_made_again(verdict_of, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(engines, "_folder", lambda *_: tmp_path)
    (tmp_path / VERDICT).write_text(json.dumps(verdict_of({"float": to_graph(Layer(), EXAMPLE)}, plain=2, float=1)))
    (tmp_path / "float.bin").write_bytes(b"cut")
    engine = Engine(Layer().run, "layer", ["unused"], None)
    assert engine.chosen == "float"
    np.testing.assert_array_equal(engine(PICTURES), Layer().run(PICTURES))
    assert engine.chosen is None and not read_verdict(tmp_path) and "will be made again" in caplog.text


def test_the_plain_path_serves_where_no_trial_can_be_held_or_openvino_is_broken(tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "a file"))
    assert Engine(np.negative, "detector", ["text_detector"], None)(np.ones(1)) == -1
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert Engine(np.negative, "detector", ["text_detector"], None)(np.ones(1)) == -1


def test_siglip_2_in_int8_agrees_with_open_clip_on_real_frames(data):
    encoder = PictureEncoder(pinned(None, "timm/ViT-B-16-SigLIP2"))
    model, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{encoder.folder}")
    frames = []
    for name in ("t03", "t17", "t44"):
        with av.open(str(data / f"takes/videos/{name}.mp4")) as container:
            frames.append(next(container.decode(video=0)).to_image())
    frames.append(frames[0].point(lambda level: level // 8))
    with torch.no_grad():
        expected = model.eval().encode_image(torch.stack([preprocess(frame) for frame in frames]), normalize=True)
    found = encoder.embed_images(np.stack([encoder.prepare(frame) for frame in frames]), "int8")
    assert (found * expected.numpy()).sum(1) == pytest.approx(1, abs=0.01)
    assert read_verdict(encoder.engine("int8").folder)["cpu_seconds"].keys() == {"plain", "float", "int8"}


def test_a_trial_waits_until_there_has_been_enough_work_and_is_held_once(tmp_path, monkeypatch):
    held = []
    monkeypatch.setattr(engines, "_folder", lambda *_: tmp_path)
    monkeypatch.setattr(engines, "_hold_trial", lambda *_: held.append(call) or {})
    engine = Engine(np.negative, "layer", ["unused"], None, calls_before_trial=2)
    for call in range(5):
        assert engine(np.array(call)) == -call
    assert held == [2]


def test_whisper_hears_the_same_words_with_its_encoder_as_a_graph(data, monkeypatch):
    monkeypatch.setattr(speech, "WINDOWS_BEFORE_TRIAL", 0)
    folder = pinned(None, "openai/whisper-base").folder(
        "config.json", "*.json", "*.txt", weights=["model*.safetensors"]
    )
    narration = np.hstack(list(Sound(data / "talks/w3c_keyboard.mp4").samples(1, 16000))).mean(0)
    fast, plain = speech.Whisper(folder, "cpu"), speech.Whisper(folder, "cpu", is_plain=True)
    (found,), (expected,) = (whisper.hear([narration], "en", Counter()) for whisper in (fast, plain))
    assert [word.text for word in found] == [word.text for word in expected] and len(found) > 15
    assert [word.start_s for word in found] == pytest.approx([word.start_s for word in expected], abs=0.1)
    assert read_verdict(fast._encode.folder)["cpu_seconds"].keys() == {"plain", "float"}


@pytest.mark.parametrize(
    ("sampling", "engine", "precision"),
    [("clips", "auto", "float"), ("shots", "auto", "int8"), ("shots", "plain", None)],
)
def test_only_sampling_by_shots_may_run_in_int8(tmp_path, sampling, engine, precision):
    settings = Settings(dataset={"name": "test"}, video={"sampling": sampling}, run={"engine": engine})
    encoder, asked = PictureEncoder(pinned(None, settings.encoder.model)), set()
    encoder.embed_images = lambda images, precision: asked.add(precision) or np.zeros((len(images), 4))
    (tmp_path / "ball.mp4").write_bytes(ball("red"))
    list(embed_video(tmp_path / "ball.mp4", encoder, settings))
    assert asked == {precision}


def test_several_threads_can_run_one_graph(tmp_path):
    import_openvino().save_model(to_graph(Layer(), EXAMPLE), tmp_path / "layer.xml")
    inputs = [np.repeat(picture[None], 400, 0) for picture in PICTURES]
    with ThreadPoolExecutor(4) as threads:
        found = [vectors[-1] for vectors in threads.map(Graph(tmp_path / "layer.xml"), inputs)]
    np.testing.assert_allclose(found, Layer().run(PICTURES), atol=0.02)


def test_a_graph_follows_the_threads_that_its_worker_is_given(tmp_path, monkeypatch):
    import_openvino().save_model(to_graph(Layer(), EXAMPLE), tmp_path / "layer.xml")
    graph = Graph(tmp_path / "layer.xml")
    for threads in (1, 2):
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        assert graph._compile().get_property("INFERENCE_NUM_THREADS") == threads


TRIAL_AND_RUN = """
import sys
from pathlib import Path
import numpy, torch
from mamba_vmr.model.encoders import conversion, trials

sys.addaudithook(lambda event, _: event.startswith("socket.") and print(event))
pictures = numpy.ones((2, 2, 2, 3), numpy.uint8)
graph = conversion.with_int8_weights(conversion.to_graph(torch.nn.Flatten(), torch.tensor(pictures)))
verdict = trials.judge(trials.Trial(pictures, pictures, numpy.copy, {"int8": graph}), Path.home())
print(round(verdict["least_cosine"]["int8"]))
"""


def test_openvino_reports_no_usage(tmp_path):
    """A stand-in for its reporting package tells when it is imported, as it is by a plain `import openvino`."""
    (tmp_path / "openvino_telemetry.py").write_text("print('reports usage'); raise ImportError")

    def output_of(program):
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "HOME": str(tmp_path)}
        return subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True).stdout

    assert "reports usage" in output_of("import openvino")
    assert output_of(TRIAL_AND_RUN) == "1\n"
