import dataclasses
import json
import shutil

import av
import numpy as np
import onnx
import open_clip
import pytest
import torch
from filelock import FileLock
from hypothesis import given, settings
from hypothesis import strategies as st
from mamba_vmr.base.errors import UserError
from mamba_vmr.model.encoders import exported, towers
from mamba_vmr.model.encoders.export import export
from mamba_vmr.model.encoders.framing import Framing
from mamba_vmr.model.encoders.hub import Model
from mamba_vmr.model.encoders.picture import PictureEncoder
from mamba_vmr.model.encoders.saved_tokenizer import SavedTokenizer
from mamba_vmr.model.encoders.sentences import SentenceEncoder
from mamba_vmr.model.encoders.tokens import cleaned
from mamba_vmr.search import Library
from mamba_vmr.tasks.engine.models import pinned
from mamba_vmr.tasks.engine.settings import Settings
from mamba_vmr.tasks.tracks.table import TRACKS
from mamba_vmr.tasks.video.embed import embed_video
from PIL import Image
from support.encoders import save_encoder
from support.footage import ball
from support.projects import command
from tokenizers import Tokenizer

SETTINGS = Settings(dataset={"name": "test"}, run={"device": "cpu"})
CLIP, SIGLIP, MINILM = SETTINGS.encoder.model, "timm/ViT-B-16-SigLIP2", SETTINGS.encoder.sentence_model
TEXTS = ["a dog", "Zoë’s café: “closed” &amp; EMPTY!", "he can't  open it, 42 times", "a dog", "very " * 120 + "long"]
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 16, 3), np.uint8)).resize((640, 360), 3)


def ready(kind, name):
    """The encoder, once its export is there."""
    encoder = kind(pinned(None, name))
    encoder.finish_export()
    assert encoder.exported
    return encoder


@pytest.fixture(scope="module")
def reference():
    model, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", pretrained="openai")
    return model.eval().requires_grad_(False), preprocess, open_clip.get_tokenizer("ViT-B-32-quickgelu")


@pytest.fixture
def in_float32(monkeypatch):
    monkeypatch.setattr(towers, "half_precision", lambda _: None)


def test_text_vectors_equal_open_clips_quickgelu_model_loaded_or_exported(reference):
    model, _, tokenizer = reference
    encoder = ready(PictureEncoder, CLIP)
    for form in (encoder.exported, encoder.loaded):
        np.testing.assert_allclose(form.embed(TEXTS), model.encode_text(tokenizer(TEXTS), normalize=True), atol=1e-5)
        assert form.are_cut(TEXTS) == [False] * 4 + [True] and form.embed([]).shape == (0, 512)


@pytest.mark.parametrize("end", ["<|endoftext|>", "<end_of_text>", "&lt;|endoftext|>"])
def test_a_users_text_holds_no_control_token(end):
    encoder = ready(PictureEncoder, CLIP)
    for form in (encoder.exported, encoder.loaded):
        encoder.embed = form.embed
        dog, piano = encoder.embed_texts([f"a {end} dog", f"a {end} piano"])
        assert dog @ piano < 0.97


def test_picture_vectors_in_float32_equal_open_clips(reference, in_float32):
    model, preprocess, _ = reference
    encoder, square = PictureEncoder(pinned(None, CLIP)), PICTURE.resize((224, 224))
    expected = model.encode_image(preprocess(square)[None], normalize=True)
    np.testing.assert_allclose(encoder.embed_images(encoder.prepare(square)[None]), expected, atol=1e-5)


def test_a_real_films_vectors_agree_with_open_clips_own_preprocessing(reference, data):
    model, preprocess, _ = reference
    with av.open(str(data / "films/sintel_trailer.mp4")) as container:
        frames = [preprocess(f.to_image()) for n, f in enumerate(container.decode(video=0)) if n % 24 == 12]
    pieces = [
        piece
        for _, piece in embed_video(data / "films/sintel_trailer.mp4", PictureEncoder(pinned(None, CLIP)), SETTINGS)
    ]
    vectors, duration_s = np.concatenate([piece["vectors"] for piece in pieces]), pieces[-1]["until_s"]
    assert duration_s == pytest.approx(52.2, abs=0.1)
    cosines = (vectors * model.encode_image(torch.stack(frames), normalize=True).numpy()).sum(1)
    # On this trailer's title card, CLIP turns any rounding into a difference of a percent or two.
    assert cosines.min() > 0.95 and np.sort(cosines)[4] > 0.998


def test_siglip_2_sees_the_whole_frame_and_reads_other_languages():
    encoder, frames = ready(PictureEncoder, SIGLIP), [Image.new("RGB", (640, 360), "white") for _ in range(2)]
    for frame, colour in zip(frames, ("red", "blue"), strict=True):
        frame.paste(colour, (0, 100, 130, 260))  # Outside the middle square.
    pictures = encoder.embed_images(np.stack([encoder.prepare(frame) for frame in frames]))
    for texts in (["a red rectangle", "a blue rectangle"], ["красный прямоугольник", "синий прямоугольник"]):
        assert (pictures @ encoder.embed_texts(texts).T).argmax(1).tolist() == [0, 1]


def test_the_export_copies_no_weights_in_a_call():
    graph = onnx.load(ready(PictureEncoder, SIGLIP).export_folder / exported.GRAPH, load_external_data=False).graph
    weights = {weight.name for weight in graph.initializer}
    splits = [node for node in graph.node if node.op_type.startswith("Split")]
    assert splits and not any(node.input[0] in weights for node in splits)


def test_a_large_vocabulary_read_in_part_gives_the_whole_ones_tokens():
    encoder = ready(PictureEncoder, SIGLIP)
    whole, saved = Tokenizer.from_file(str(encoder.folder / "tokenizer.json")), SavedTokenizer(encoder.export_folder)
    whole.enable_truncation(64)
    whole.enable_padding(length=64)
    words = st.sampled_from(["the", " ", "running", "Straße", "собака", "犬が走る", "🐕", "<eos>", "\n\n", "1984", "𐍈"])

    @settings(max_examples=40)
    @given(st.lists(st.lists(words | st.text(max_size=8), max_size=30).map("".join), min_size=1, max_size=3))
    def same(texts):
        assert [row.ids for row in saved.encode(texts)] == [row.ids for row in whole.encode_batch(texts)]

    same()


@given(st.text() | st.text("aÉ_ \t&amp;#39.’<"), st.sampled_from(["whitespace", "lower", "canonicalize"]))
def test_texts_are_cleaned_as_open_clip_cleans_them(text, style):
    assert cleaned(text, style) == open_clip.tokenizer.get_clean_fn(style)(text)


@given(
    st.tuples(st.integers(24, 300), st.integers(24, 300)),
    st.sampled_from(["shortest", "squash", "longest"]),
    st.sampled_from(["bicubic", "bilinear"]),
)
def test_framing_gives_the_pixels_of_open_clips_preprocessing(size, mode, interpolation):
    picture = PICTURE.resize(size)
    options = {"resize_mode": mode, "interpolation": interpolation, "fill_color": 7}
    expected = open_clip.image_transform(48, False, (0, 0, 0), (1, 1, 1), **options)(picture) * 255
    found = Framing(48, 48, mode, interpolation, 7)(picture)
    np.testing.assert_allclose(found, expected.permute(1, 2, 0), atol=2.01)


def test_a_folder_with_its_own_preprocessing_and_no_tokenizer_file_works(tmp_path, in_float32, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    options = {"size": [32, 48], "resize_mode": "longest", "mean": [0.1, 0.2, 0.3]}
    folder = save_encoder(tmp_path / "model", weights="open_clip_pytorch_model.bin", **options)
    model, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    encoder = PictureEncoder(Model(str(folder)))
    export(encoder, encoder.export_folder)
    assert (encoder.export_folder / exported.UNSUPPORTED).exists()
    with torch.no_grad():
        expected = model.eval()(preprocess(PICTURE)[None], open_clip.tokenize(TEXTS))
    np.testing.assert_allclose(encoder.embed_images(encoder.prepare(PICTURE)[None]), expected[0], atol=1e-5)
    np.testing.assert_allclose(encoder.embed_texts(TEXTS), expected[1], atol=1e-5)
    assert encoder._exporter is None


def test_a_folder_that_is_no_whole_model_is_refused_with_the_cause(tmp_path):
    weights = save_encoder(tmp_path / "model") / "open_clip_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"cannot load the model .*incomplete"):
        PictureEncoder(Model(str(weights.parent))).embed_texts(["a"])
    weights.unlink()
    with pytest.raises(UserError, match=r"lacks open_clip\*.safetensors"):
        PictureEncoder(Model(str(weights.parent)))


def test_sentences_are_pooled_as_the_model_says(tmp_path):
    from transformers import AutoModel, AutoTokenizer

    encoder = ready(SentenceEncoder, MINILM)
    model, tokenizer = (kind.from_pretrained(encoder.folder) for kind in (AutoModel, AutoTokenizer))
    states = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].detach() for text in TEXTS]
    means, firsts = torch.stack([s.mean(0) for s in states]), torch.stack([s[0] for s in states])
    np.testing.assert_allclose(encoder.embed(TEXTS), torch.nn.functional.normalize(means), atol=1e-5)
    pooling = shutil.copytree(encoder.folder, tmp_path / "cls") / "1_Pooling/config.json"
    modes = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    pooling.write_text(json.dumps(json.loads(pooling.read_text()) | modes))
    found = SentenceEncoder(Model(str(tmp_path / "cls"))).loaded.embed(TEXTS)
    np.testing.assert_allclose(found, torch.nn.functional.normalize(firsts), atol=1e-5)


def test_a_damaged_export_is_deleted(tmp_path):
    folder = shutil.copytree(ready(SentenceEncoder, MINILM).export_folder, tmp_path / "export")
    (folder / "model.onnx.data").write_bytes(b"cut")
    assert exported.Exported.find(folder) is None and not folder.exists()


def test_no_second_process_is_started_while_a_model_is_being_exported(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    encoder = PictureEncoder(Model(str(save_encoder(tmp_path / "model"))))
    with FileLock(exported.lock_file(encoder.export_folder)):
        encoder.embed_texts(["a"])
    assert encoder._exporter is None
    with pytest.raises(KeyboardInterrupt), encoder.exporting():
        raise KeyboardInterrupt
    assert encoder._exporter.wait() != 0 and not exported.is_settled(encoder.export_folder)


def test_index_leaves_the_export_that_a_search_needs(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setitem(TRACKS, "text", dataclasses.replace(TRACKS["text"], reads="sound"))
    folder = save_encoder(tmp_path / "model")
    shutil.copy(PictureEncoder(pinned(None, CLIP)).folder / "tokenizer.json", folder)
    (tmp_path / "ball.mp4").write_bytes(ball("red"))
    Library(tmp_path / "workspace", overrides=[f"encoder.model={folder}"], workers=0).index(tmp_path / "ball.mp4")
    assert PictureEncoder(Model(str(folder))).exported


def test_a_repeated_search_needs_no_network_and_none_of_the_slow_libraries(tmp_path):
    ready(PictureEncoder, SIGLIP), ready(SentenceEncoder, MINILM)
    (video := tmp_path / "ball.mp4").write_bytes(ball("red"))
    video.with_suffix(".srt").write_text("1\n00:00:00,200 --> 00:00:01,500\nWho has the ball?\n")
    search = ["search", "a red ball rolls, then it stops", video, "--workspace", tmp_path / "workspace"]
    Library(search[-1]).add(video)
    done = command(*search, env={"HF_HUB_OFFLINE": "1", "PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "ball.mp4" in done.stdout and "onnxruntime" in imported
    assert not imported & {"torch", "open_clip", "transformers", "sklearn"}


def test_a_call_that_a_library_no_longer_takes_is_not_a_damaged_model(tmp_path, monkeypatch):
    encoder = PictureEncoder(Model(str(save_encoder(tmp_path / "model"))))
    monkeypatch.setattr(open_clip, "create_model", lambda name: None)
    with pytest.raises(TypeError, match="unexpected keyword"):
        encoder.embed_texts(["a"])
