"""A tokenizer that starts quickly, however large its vocabulary.

Loading SigLIP 2's 256,000 pieces takes a second and 300 MB, which every search command would pay. Byte-pair encoding
only makes pieces that occur in the text. So a large vocabulary stays on disk, and each call builds a small tokenizer
from the pieces that its texts hold. The tokens are the same.
"""

import functools
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import feather
from tokenizers import Encoding, Tokenizer

LARGE_VOCABULARY = 100_000
DESCRIPTION = "tokenizer.json"
PIECES = "pieces.arrow"
"""Each piece of a large vocabulary, with its id."""
MERGES = "merges.npy"
"""(3, merges): the ids of the left piece, of the right piece, and of the two joined."""

BYTE_PIECE = re.compile(r"<0x\w\w>")


class SavedTokenizer:
    def __init__(self, folder: Path) -> None:
        text = (folder / DESCRIPTION).read_text("utf-8")
        self._tokenizer = Tokenizer.from_str(text)
        self._is_large = (folder / PIECES).exists()
        if self._is_large:
            self._description = json.loads(text)
            self._pieces = feather.read_table(folder / PIECES, memory_map=True)
            self._merges = np.load(folder / MERGES, mmap_mode="r")
            self._longest_piece = int(self._pieces.schema.metadata[b"longest"])
        # A query is encoded twice: for its vector, and to see whether it was cut.
        self._tokenizer_for = functools.lru_cache(maxsize=1)(self._build_tokenizer)

    @staticmethod
    def save(tokenizer: Tokenizer, folder: Path) -> None:
        description = json.loads(tokenizer.to_str())
        model = description["model"]
        marks_words = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
        if model["type"] == "BPE" and not marks_words and len(model["vocab"]) > LARGE_VOCABULARY:
            _move_vocabulary(description, folder)
        (folder / DESCRIPTION).write_text(json.dumps(description), "utf-8")

    def encode(self, texts: list[str]) -> list[Encoding]:
        tokenizer = self._tokenizer_for(frozenset(texts)) if self._is_large else self._tokenizer
        return tokenizer.encode_batch(texts)

    def _build_tokenizer(self, texts: frozenset[str]) -> Tokenizer:
        substrings = pa.array(self._substrings(list(texts)), pa.string())
        is_needed = pc.is_in(self._pieces["piece"], substrings)  # pyright: ignore[reportAttributeAccessIssue]
        needed = self._pieces.filter(is_needed).to_pydict()
        piece_by_id = dict(zip(needed["id"], needed["piece"], strict=True))
        pairs = self._merges[:2, np.isin(self._merges[2], needed["id"])].T.tolist()

        model = dict(self._description["model"])
        model["vocab"] = model["vocab"] | dict(zip(needed["piece"], needed["id"], strict=True))
        model["merges"] = [(piece_by_id[left], piece_by_id[right]) for left, right in pairs]
        return Tokenizer.from_str(json.dumps(self._description | {"model": model}))

    def _substrings(self, texts: list[str]) -> set[str]:
        """All that could become a piece, of the texts as byte-pair encoding gets them."""
        if normalizer := self._tokenizer.normalizer:
            texts = [normalizer.normalize_str(text) for text in texts]
        if splitter := self._tokenizer.pre_tokenizer:
            texts = [word for text in texts for word, _ in splitter.pre_tokenize_str(text)]
        sizes = range(1, self._longest_piece + 1)
        return {text[start : start + size] for text in set(texts) for start in range(len(text)) for size in sizes}


def _move_vocabulary(description: dict[str, Any], folder: Path) -> None:
    """Write the pieces and merges to `folder`. `description` keeps only those that any text may need."""
    model = description["model"]
    ids: dict[str, int] = model["vocab"]
    longest = max(len(piece) for piece in ids)
    pieces = pa.table({"piece": list(ids), "id": list(ids.values())}, metadata={"longest": str(longest)})
    feather.write_feather(pieces, folder / PIECES, "uncompressed")
    merges = [(ids[left], ids[right], ids[left + right]) for left, right in model["merges"]]
    np.save(folder / MERGES, np.array(merges, np.int32).T.copy())

    special = {token["content"] for token in description["added_tokens"]} | {model["unk_token"]}
    model["vocab"] = {piece: ids[piece] for piece in ids if piece in special or BYTE_PIECE.fullmatch(piece)}
    model["merges"] = []
