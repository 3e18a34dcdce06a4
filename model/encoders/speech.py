"""Whisper: the words in up to 30 s of sound, each with its time."""

import collections
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ...base.errors import UserError
from .towers import half_precision
from .voice import RATE

STEP = 320
"""The samples at one position of the encoder's output: 20 ms."""
TOKENS_A_SECOND = 14
"""More than fast speech needs in any script. It ends a loop early."""
UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff\uff00-\uff9f]$")
"""The end of a word in a script that puts no spaces between them."""


class Word(NamedTuple):
    text: str
    """With the space before it and the punctuation after it."""
    start_s: float
    end_s: float
    log_probability: float


class Whisper:
    """Greedy decoding of a batch. transformers' `generate` can time words only by keeping every attention map."""

    def __init__(self, folder: Path, device: str) -> None:
        import transformers

        transformers.utils.logging.disable_progress_bar()
        transformers.utils.logging.set_verbosity_error()
        model: Any = transformers.WhisperForConditionalGeneration
        self._model = model.from_pretrained(folder, dtype=half_precision(device) or torch.float32).to(device)
        self._processor: Any = transformers.WhisperProcessor.from_pretrained(folder)
        self._config = config = self._model.generation_config
        self.languages = {token[2:-2]: number for token, number in getattr(config, "lang_to_id", {}).items()}
        """Empty for an English-only model."""
        layers, heads = self._model.config.decoder_layers, self._model.config.decoder_attention_heads
        upper_half = itertools.product(range(layers // 2, layers), range(heads))
        self._timing_heads = [tuple(pair) for pair in getattr(config, "alignment_heads", None) or upper_half]

    @torch.inference_mode()
    def hear(
        self, windows: Sequence[np.ndarray], language: str | None, votes: collections.Counter[str]
    ) -> list[list[Word] | None]:
        """The words of each window, or None where the model fell into a loop.

        Without a `language`, each window's is detected. Where that is unsure, the recording's `votes` so far decide.
        """
        model, config, tokenizer = self._model, self._config, self._processor.tokenizer
        features = self._processor(list(windows), sampling_rate=RATE, return_tensors="pt").input_features
        model.set_attn_implementation("sdpa")
        sound = torch.cat([model.model.encoder(own[None].to(model.device, model.dtype))[0] for own in features])
        model.set_attn_implementation("eager")  # It gives the attention, and is up to ten times faster for one token.
        cache = None

        def advance(tokens: Any) -> tuple[torch.Tensor, torch.Tensor]:
            """The next token's logits, and the timing heads' attention: (windows, heads, steps)."""
            nonlocal cache
            tokens = torch.as_tensor(tokens, device=model.device).expand(len(windows))[:, None]
            output = model.model.decoder(
                tokens, encoder_hidden_states=sound, cache=cache, use_cache=True, output_attentions=True
            )
            cache = output.cache
            attention = [output.cross_attentions[layer][:, head, 0] for layer, head in self._timing_heads]
            return model.proj_out(output.last_hidden_state[:, -1]).float(), torch.stack(attention, 1)

        first, _ = advance(config.decoder_start_token_id)
        if self.languages:
            advance(self._choose_languages(first, windows, language, votes))
            advance(config.task_to_id["transcribe"])
        most = [min(440, 16 + TOKENS_A_SECOND * len(window) // RATE) for window in windows]
        end, tokens, steps = tokenizer.eos_token_id, config.no_timestamps_token_id, []
        said: list[list[int]] = [[] for _ in windows]
        unfinished = set(range(len(windows)))
        while unfinished:
            logits, attention = advance(tokens)
            logits[:, config.suppress_tokens or []] = logits[:, end + 1 :] = -torch.inf
            chance, tokens = logits.log_softmax(1).max(1)
            steps.append((chance, attention))
            for row, token in enumerate(tokens.tolist()):
                if row in unfinished:
                    said[row].append(token)
                    if token == end or len(said[row]) == most[row] or _loops(said[row]):
                        unfinished.remove(row)
        chances, attention = (torch.stack(part, 1) for part in zip(*steps, strict=True))
        return [
            self._words(own[:-1], _starts(attention[row, : len(own), :, : len(window) // STEP]), chances[row].tolist())
            if own[-1] == end
            else None
            for row, (own, window) in enumerate(zip(said, windows, strict=True))
        ]

    def _choose_languages(
        self, logits: torch.Tensor, windows: Sequence[np.ndarray], language: str | None, votes: Any
    ) -> list[int]:
        if language:
            language = {"nb": "no", "jv": "jw"}.get(language, language)
            if language not in self.languages:
                raise UserError(f"the speech model does not know the language `{language}`")
            return [self.languages[language]]
        names = list(self.languages)
        shares = logits[:, list(self.languages.values())].softmax(1).cpu().numpy()
        votes.update(dict(zip(names, np.array([len(window) for window in windows]) @ shares, strict=True)))
        return [
            self.languages[names[own.argmax()] if own.max() > 0.8 else votes.most_common(1)[0][0]] for own in shares
        ]

    def _words(self, tokens: list[int], starts_s: np.ndarray, chances: list[float]) -> list[Word]:
        decode, groups = self._processor.tokenizer.decode, []
        spoken = [bool(re.search(r"[\w\ufffd]", decode([token]))) for token in tokens]
        for at, token in enumerate(tokens):
            so_far = decode([tokens[place] for place in groups[-1]]) if groups else ""
            if not groups or decode([token]).startswith(" ") or (spoken[at] and UNSPACED.search(so_far)):
                groups.append([])
            groups[-1].append(at)
        words = []
        for group in groups:
            sounding = [at for at in group if spoken[at]] or group  # Punctuation lasts as long as its pause.
            times = starts_s[[sounding[0], sounding[-1] + 1]].tolist()
            text = decode([tokens[at] for at in group])
            words.append(Word(text, times[0], times[1], float(np.mean([chances[at] for at in sounding]))))
        return words


def _loops(tokens: list[int]) -> bool:
    """Whether they end in one phrase, said at least four times and for at least 24 tokens."""
    spans = ((size, max(3 * size, 24)) for size in range(1, len(tokens) // 4 + 1))
    return any(tokens[-span:] == tokens[-span - size : -size] for size, span in spans)


def _starts(attention: torch.Tensor) -> np.ndarray:
    """Each token's start in seconds, from (tokens, heads, steps), by dynamic time warping as in OpenAI's timing."""
    attention = torch.nn.functional.normalize(attention.float(), 1, 2)
    spread, mean = torch.std_mean(attention, 0, correction=0)
    sums = np.pad(((attention - mean) / (spread + 1e-9)).mean(1).cumsum(1).cpu().numpy(), ((0, 0), (1, 0)))
    best, offers = sums[0], []
    for own in sums[1:]:
        offers.append(best - own)
        best = np.maximum.accumulate(offers[-1]) + own
    starts = [sums.shape[1]]
    for offer in reversed(offers):
        starts.append(int(offer[: starts[-1] + 1].argmax()))
    return np.array([0, *reversed(starts[1:])]) * STEP / RATE
