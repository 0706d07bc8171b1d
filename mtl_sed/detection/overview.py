"""A spectrogram of bounded size, for audio of any length."""

import numpy as np

MOST_COLUMNS = 2048


class Overview:
    """Each column holds the peak of the frames in it. Columns merge in pairs whenever they run out."""

    def __init__(self, bands: int) -> None:
        self._peaks = np.zeros((bands, MOST_COLUMNS), np.float32)
        self._frames_a_column = 1

    def add(self, start: int, mels: np.ndarray) -> None:
        """Add mel magnitudes, (bands, frames), that begin at the input frame `start`."""
        frames = start + np.arange(mels.shape[1])
        while frames[-1] >= MOST_COLUMNS * self._frames_a_column:
            merged = np.maximum(self._peaks[:, ::2], self._peaks[:, 1::2])
            self._peaks = np.hstack([merged, np.zeros_like(merged)])
            self._frames_a_column *= 2
        columns, firsts = np.unique(frames // self._frames_a_column, return_index=True)
        self._peaks[:, columns] = np.maximum(self._peaks[:, columns], np.maximum.reduceat(mels, firsts, 1))

    def magnitudes(self, frames: int) -> np.ndarray:
        """Return the columns that cover the first `frames` input frames."""
        return self._peaks[:, : -(-frames // self._frames_a_column)]
