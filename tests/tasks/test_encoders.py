import av
import numpy as np
import pytest
import torch
from mamba_vmr.tasks.engine.encoders import picture_encoder, sentence_encoder
from mamba_vmr.tasks.engine.settings import Settings
from mamba_vmr.tasks.video.embed import embed_video

SETTINGS = Settings(dataset={"name": "test"}, run={"device": "cpu"})
TEXTS = ["a dog", "Zoë’s café: “closed” &amp; EMPTY!", "he can't  open it, 42 times", "a dog", "very " * 120 + "long"]


@pytest.fixture(scope="module")
def reference():
    import open_clip

    model, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", pretrained="openai")
    return model.eval().requires_grad_(False), preprocess, open_clip.get_tokenizer("ViT-B-32-quickgelu")


def test_text_vectors_equal_open_clips_quickgelu_model(reference):
    model, _, tokenizer = reference
    expected = model.encode_text(tokenizer(TEXTS), normalize=True).numpy()
    np.testing.assert_allclose(picture_encoder(SETTINGS).embed_texts(TEXTS), expected, atol=1e-5)
    assert picture_encoder(SETTINGS).are_cut(TEXTS) == [False] * 4 + [True]


def test_picture_vectors_in_float32_equal_open_clips(reference, monkeypatch):
    from PIL import Image

    model, preprocess, _ = reference
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    pictures = np.random.default_rng(0).integers(0, 256, (2, 224, 224, 3), np.uint8)
    expected = model.encode_image(torch.stack([preprocess(Image.fromarray(p)) for p in pictures]), normalize=True)
    np.testing.assert_allclose(picture_encoder(SETTINGS).embed_images(pictures), expected.numpy(), atol=1e-5)


def test_a_real_films_vectors_agree_with_open_clips_own_preprocessing(reference, data):
    model, preprocess, _ = reference
    with av.open(str(data / "films/sintel_trailer.mp4")) as container:
        frames = [preprocess(f.to_image()) for n, f in enumerate(container.decode(video=0)) if n % 24 == 12]
    pieces = [piece for _, piece in embed_video(data / "films/sintel_trailer.mp4", picture_encoder(SETTINGS), SETTINGS)]
    vectors, duration_s = np.concatenate([piece["vectors"] for piece in pieces]), pieces[-1]["until_s"]
    assert duration_s == pytest.approx(52.2, abs=0.1)
    cosines = (vectors * model.encode_image(torch.stack(frames), normalize=True).numpy()).sum(1)
    # On this trailer's title card, CLIP turns any rounding into a difference of a percent or two.
    assert cosines.min() > 0.95 and np.sort(cosines)[4] > 0.998


def test_sentence_vectors_equal_those_of_transformers():
    from transformers import AutoModel, AutoTokenizer

    name = SETTINGS.encoder.sentence_model
    model, tokenizer = AutoModel.from_pretrained(name).requires_grad_(False), AutoTokenizer.from_pretrained(name)
    expected = torch.cat([model(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(1) for text in TEXTS])
    np.testing.assert_allclose(
        sentence_encoder(SETTINGS).embed(TEXTS), torch.nn.functional.normalize(expected), atol=1e-5
    )
