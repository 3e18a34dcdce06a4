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
from .engines import Engine, Run, files_state
from .towers import half_precision
from .voice import RATE

STEP = 320
"""The samples at one position of the encoder's output: 20 ms."""

TOKENS_A_SECOND = 14
"""More than fast speech needs in any script. It ends a loop early."""

MOST_TOKENS = 440
"""The decoder has 448 positions, and the prompt takes some."""

WINDOWS_BEFORE_TRIAL = 4
"""So little speech would not repay the trial of a faster engine."""

SURE_LANGUAGE = 0.8
"""The probability above which a window's own language is trusted."""

WHISPER_CODES = {"nb": "no", "jv": "jw"}
"""Where Whisper's language codes are not ISO 639-1's."""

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

    def __init__(self, folder: Path, device: str, is_plain: bool = False) -> None:
        """Unless `is_plain`, a faster engine may run its encoder on a CPU."""
        import transformers

        transformers.utils.logging.disable_progress_bar()
        transformers.utils.logging.set_verbosity_error()
        model_class: Any = transformers.WhisperForConditionalGeneration
        self._model = model_class.from_pretrained(folder, dtype=half_precision(device) or torch.float32).to(device)
        self._encode: Run = SoundEncoder(self._model.model.encoder).run
        if device == "cpu" and not is_plain:
            trial = ["speech_encoder", str(folder.resolve())]
            self._encode = Engine(self._encode, "whisper", trial, files_state(folder), WINDOWS_BEFORE_TRIAL)
        self._processor: Any = transformers.WhisperProcessor.from_pretrained(folder)
        self._config = self._model.generation_config
        self.languages = {name[2:-2]: token for name, token in getattr(self._config, "lang_to_id", {}).items()}
        """Each language's code, such as `en`, with its token. Empty for an English-only model."""

    @torch.inference_mode()
    def hear(
        self, windows: Sequence[np.ndarray], language: str | None, votes: collections.Counter[str]
    ) -> list[list[Word] | None]:
        """The words of each window, or None where the model fell into a loop.

        Without a `language`, each window's is detected. Where that is unsure, the recording's `votes` so far decide.
        """
        features = self._processor(list(windows), sampling_rate=RATE, return_tensors="np").input_features
        self._model.set_attn_implementation("sdpa")
        sound = np.concatenate([self._encode(window[None]) for window in features])
        decoder = _Decoder(self._model, sound)
        language_logits, _ = decoder.advance(self._config.decoder_start_token_id)
        if self.languages:
            if language:
                decoder.advance(self._language_token(language))
            else:
                decoder.advance(self._detect_languages(language_logits, windows, votes))
            decoder.advance(self._config.task_to_id["transcribe"])

        limits = [min(MOST_TOKENS, 16 + TOKENS_A_SECOND * len(window) // RATE) for window in windows]
        sequences, log_probabilities, attention = self._generate(decoder, limits)
        results: list[list[Word] | None] = []
        for row, tokens in enumerate(sequences):
            if tokens[-1] != self._processor.tokenizer.eos_token_id:
                results.append(None)
                continue
            starts_s = _token_starts(attention[row, : len(tokens), :, : len(windows[row]) // STEP])
            results.append(self._words(tokens[:-1], starts_s, log_probabilities[row].tolist()))
        return results

    def _generate(self, decoder: "_Decoder", limits: list[int]) -> tuple[list[list[int]], torch.Tensor, torch.Tensor]:
        """Each window's tokens, their log-probabilities (windows, tokens), and (windows, tokens, heads, steps)."""
        end = self._processor.tokenizer.eos_token_id
        sequences: list[list[int]] = [[] for _ in limits]
        log_probabilities = []
        attentions = []
        unfinished = set(range(len(limits)))
        tokens = self._config.no_timestamps_token_id
        while unfinished:
            logits, attention = decoder.advance(tokens)
            logits[:, self._config.suppress_tokens or []] = -torch.inf
            logits[:, end + 1 :] = -torch.inf  # Languages, tasks and timestamps.
            log_probability, tokens = logits.log_softmax(1).max(1)
            log_probabilities.append(log_probability)
            attentions.append(attention)
            for row, token in enumerate(tokens.tolist()):
                if row in unfinished:
                    sequences[row].append(token)
                    if token == end or len(sequences[row]) == limits[row] or _ends_in_loop(sequences[row]):
                        unfinished.remove(row)
        return sequences, torch.stack(log_probabilities, 1), torch.stack(attentions, 1)

    def _language_token(self, language: str) -> int:
        code = WHISPER_CODES.get(language, language)
        if code not in self.languages:
            raise UserError(f"the speech model does not know the language `{code}`")
        return self.languages[code]

    def _detect_languages(self, logits: torch.Tensor, windows: Sequence[np.ndarray], votes: Any) -> list[int]:
        """Each window's language token. Each window also votes, with a weight of its length."""
        codes = list(self.languages)
        probabilities = logits[:, list(self.languages.values())].softmax(1).cpu().numpy()
        lengths = np.array([len(window) for window in windows])
        votes.update(dict(zip(codes, lengths @ probabilities, strict=True)))
        usual_code, _ = votes.most_common(1)[0]
        chosen = [codes[row.argmax()] if row.max() > SURE_LANGUAGE else usual_code for row in probabilities]
        return [self.languages[code] for code in chosen]

    def _words(self, tokens: list[int], starts_s: np.ndarray, log_probabilities: list[float]) -> list[Word]:
        def text_of(indexes: list[int]) -> str:
            return self._processor.tokenizer.decode([tokens[index] for index in indexes])

        pieces = [text_of([index]) for index in range(len(tokens))]
        is_spoken = [bool(re.search(r"[\w\ufffd]", piece)) for piece in pieces]  # U+FFFD is a part of a character.
        groups: list[list[int]] = []
        for index, piece in enumerate(pieces):
            if not groups or piece.startswith(" ") or (is_spoken[index] and UNSPACED.search(text_of(groups[-1]))):
                groups.append([])
            groups[-1].append(index)

        words = []
        for group in groups:
            spoken = [index for index in group if is_spoken[index]] or group  # Punctuation lasts as long as its pause.
            start_s = float(starts_s[spoken[0]])
            end_s = float(starts_s[spoken[-1] + 1])
            log_probability = float(np.mean([log_probabilities[index] for index in spoken]))
            words.append(Word(text_of(group), start_s, end_s, log_probability))
        return words


class SoundEncoder(torch.nn.Module):
    """From spectrograms, (windows, bands, times), to what the decoder attends to: (windows, steps, width)."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.encoder(features)[0]

    @torch.no_grad()
    def run(self, features: np.ndarray) -> np.ndarray:
        return self(torch.tensor(features, dtype=self.encoder.dtype, device=self.encoder.device)).float().cpu().numpy()


class _Decoder:
    """Whisper's decoder over a batch of windows, a token at a time."""

    def __init__(self, model: Any, sound: np.ndarray) -> None:
        self._model = model
        self._sound = torch.tensor(sound, dtype=model.dtype, device=model.device)
        model.set_attn_implementation("eager")  # It gives the attention, and is up to ten times faster for one token.
        self._cache = None

        layers, heads = model.config.decoder_layers, model.config.decoder_attention_heads
        upper_half = itertools.product(range(layers // 2, layers), range(heads))
        self._alignment_heads = list(getattr(model.generation_config, "alignment_heads", None) or upper_half)

    def advance(self, tokens: int | list[int] | torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Feed one token to each window. Gives the next one's logits, and the attention: (windows, heads, steps)."""
        column = torch.as_tensor(tokens, device=self._model.device).expand(len(self._sound))[:, None]
        output = self._model.model.decoder(
            column, encoder_hidden_states=self._sound, cache=self._cache, use_cache=True, output_attentions=True
        )
        self._cache = output.cache
        attention = [output.cross_attentions[layer][:, head, 0] for layer, head in self._alignment_heads]
        return self._model.proj_out(output.last_hidden_state[:, -1]).float(), torch.stack(attention, 1)


def _ends_in_loop(tokens: list[int]) -> bool:
    """Whether they end in one phrase, said at least four times and for at least 24 tokens."""
    for period in range(1, len(tokens) // 4 + 1):
        length = max(3 * period, 24)
        if tokens[-length:] == tokens[-length - period : -period]:
            return True
    return False


def _token_starts(attention: torch.Tensor) -> np.ndarray:
    """Each token's start in seconds, from (tokens, heads, steps), by dynamic time warping as in OpenAI's timing."""
    attention = torch.nn.functional.normalize(attention.float(), 1, 2)
    deviation, mean = torch.std_mean(attention, 0, correction=0)
    affinity = ((attention - mean) / (deviation + 1e-9)).mean(1)  # (tokens, steps)
    cumulative = np.pad(affinity.cumsum(1).cpu().numpy(), ((0, 0), (1, 0)))

    # Forwards: the best total of the tokens so far, for each step at which the latest one may end.
    best_total = cumulative[0]
    start_scores = []
    for token_cumulative in cumulative[1:]:
        start_scores.append(best_total - token_cumulative)
        best_total = np.maximum.accumulate(start_scores[-1]) + token_cumulative

    # Backwards: each token starts at its best step that is not after the next token's start.
    starts = []
    start = cumulative.shape[1]
    for scores in reversed(start_scores):
        start = int(scores[: start + 1].argmax())
        starts.append(start)
    return np.array([0, *reversed(starts)]) * STEP / RATE
