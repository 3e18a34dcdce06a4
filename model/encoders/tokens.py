"""From texts to batches of tokens, without importing a model's library."""

import html
import json
import re
import string
from collections.abc import Callable, Sequence
from pathlib import Path

import ftfy
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import feather
from tokenizers import Encoding, Tokenizer

TOKENS_PER_BATCH = 1024
LARGE_VOCABULARY = 100_000
NO_PUNCTUATION = str.maketrans("_", " ", string.punctuation.replace("_", ""))


def cleaned(text: str, style: str | None) -> str:
    """`style` is open_clip's `clean`: `whitespace`, `lower` or `canonicalize`."""
    if not style:
        return text
    text = html.unescape(html.unescape(ftfy.fix_text(text)))
    text = " ".join((text.translate(NO_PUNCTUATION) if style == "canonicalize" else text).split())
    return text if style == "whitespace" else text.lower()


def in_batches(
    rows: Sequence[Sequence[int]], run: Callable[[np.ndarray, np.ndarray], np.ndarray], width: int
) -> np.ndarray:
    """`run(ids, mask)` for each distinct row, among rows of about its length, so that little is padding."""
    waiting = sorted(set(map(tuple, rows)), key=len, reverse=True)
    vectors: dict[tuple[int, ...], np.ndarray] = {}
    while len(vectors) < len(waiting):
        longest = len(waiting[len(vectors)])
        batch = waiting[len(vectors) : len(vectors) + max(1, TOKENS_PER_BATCH // longest)]
        ids = np.array([row + (0,) * (longest - len(row)) for row in batch], np.int64)
        mask = np.arange(longest) < np.array([len(row) for row in batch])[:, None]
        vectors.update(zip(batch, run(ids, mask.astype(np.int64)), strict=True))
    return np.array([vectors[tuple(row)] for row in rows], np.float32).reshape(-1, width)


class SavedTokenizer:
    """A tokenizer in a folder.

    SigLIP 2's 256,000 pieces take over a second to load. Byte-pair encoding makes only pieces that occur in the text,
    so a large vocabulary stays on disk, and each call looks up those that do.
    """

    def __init__(self, folder: Path) -> None:
        text = (folder / "tokenizer.json").read_text("utf-8")
        self._base, self._pieces = Tokenizer.from_str(text), None
        if (folder / "pieces.arrow").exists():
            self._description = json.loads(text)
            self._pieces = feather.read_table(folder / "pieces.arrow", memory_map=True)
            self._merges = np.load(folder / "merges.npy", mmap_mode="r")
            self._longest = int(self._pieces.schema.metadata[b"longest"])

    @staticmethod
    def save(tokenizer: Tokenizer, folder: Path) -> None:
        description = json.loads(tokenizer.to_str())
        model = description["model"]
        marks_words = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
        if model["type"] == "BPE" and not marks_words and len(ids := model["vocab"]) > LARGE_VOCABULARY:
            pieces = pa.table(
                {"piece": list(ids), "id": list(ids.values())}, metadata={"longest": str(max(map(len, ids)))}
            )
            feather.write_feather(pieces, folder / "pieces.arrow", "uncompressed")
            merges = [(ids[left], ids[right], ids[left + right]) for left, right in model["merges"]]
            np.save(folder / "merges.npy", np.array(merges, np.int32).T.copy())
            always = {token["content"] for token in description["added_tokens"]} | {model["unk_token"]}
            model["vocab"] = {p: id for p, id in ids.items() if p in always or re.fullmatch(r"<0x\w\w>", p)}
            model["merges"] = []
        (folder / "tokenizer.json").write_text(json.dumps(description), "utf-8")

    def encode(self, texts: list[str]) -> list[Encoding]:
        return (self._base if self._pieces is None else self._for(texts, self._pieces)).encode_batch(texts)

    def _for(self, texts: list[str], pieces: pa.Table) -> Tokenizer:
        if normalizer := self._base.normalizer:
            texts = [normalizer.normalize_str(text) for text in texts]
        if splitter := self._base.pre_tokenizer:
            texts = [word for text in texts for word, _ in splitter.pre_tokenize_str(text)]
        parts = {t[at : at + size] for t in set(texts) for at in range(len(t)) for size in range(1, self._longest + 1)}
        found = pieces.filter(pc.is_in(pieces["piece"], pa.array(parts, pa.string()))).to_pydict()  # pyright: ignore[reportAttributeAccessIssue]
        piece = dict(zip(found["id"], found["piece"], strict=True))
        pairs = self._merges[:2, np.isin(self._merges[2], found["id"])].T.tolist()
        model = dict(self._description["model"], merges=[(piece[left], piece[right]) for left, right in pairs])
        model["vocab"] = model["vocab"] | {text: id for id, text in piece.items()}
        return Tokenizer.from_str(json.dumps(self._description | {"model": model}))
