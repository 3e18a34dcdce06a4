"""Voice activity detection, by Silero's model."""

from typing import Any

import numpy as np

RATE = 16000
FRAME = 512
"""The samples that share one verdict: 32 ms."""
STRETCH_S = 128
"""The sound that is judged, and then transcribed, in one batch: a whole number of frames."""
FADING_FRAMES = 32
"""The model has noticed silence well within this many."""


class VoiceDetector:
    def __init__(self) -> None:
        import torch

        threads = torch.get_num_threads()
        import silero_vad  # It sets PyTorch to one thread.

        torch.set_num_threads(threads)
        self._model: Any = silero_vad.load_silero_vad(sequence=True)
        self._spans = silero_vad.get_speech_timestamps_from_probs

    def voiced(self, frames: np.ndarray) -> np.ndarray:
        """Which of `frames`, (count, FRAME), hold a voice. Clicks and the shortest pauses are smoothed away."""
        # A short video's stretch is mostly padding.
        end = np.flatnonzero(frames.any(1)).max(initial=0) + FADING_FRAMES
        probabilities = self._model.audio_forward(frames[:end].ravel())
        voiced = np.zeros(len(frames), bool)
        for span in self._spans(probabilities.tolist(), speech_pad_ms=0):
            span_frames = slice(span["start"] // FRAME, span["end"] // FRAME)
            is_long = span["end"] - span["start"] > RATE / 2
            # A short, unsure one is more often a gasp or a note than a word.
            voiced[span_frames] = is_long or probabilities[span_frames].mean() > 0.75
        return voiced
