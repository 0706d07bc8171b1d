"""Whisper, wav2vec 2 and AST from `transformers`, layer by layer, on audio of any length up to their limits.

That library is an extra, and is imported only here and only once an encoder is in use.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from mtl_sed.core.errors import UserError, some
from mtl_sed.nn.encoder_settings import Architecture, EncoderSpec


class TimedFrames(NamedTuple):
    values: Tensor  # (frames, features)
    seconds: float  # from one frame to the next
    first_centre: float  # in seconds


class _Classes(NamedTuple):
    config: Any
    model: Any
    layer: Any


def require_transformers() -> None:
    if not find_spec("transformers"):
        raise UserError("a pretrained encoder needs transformers: pip install 'mtl-sed[transformers]'")


class Family(nn.Module):
    """A front end, and a stack of transformer layers."""

    # Only these keys of a model's config files are passed on, since some others make the library fetch and run code.
    KEYS: ClassVar[tuple[str, ...]]
    FRONT_END_KEYS: ClassVar[tuple[str, ...]]
    DEPTH_KEY: ClassVar[str] = "num_hidden_layers"
    RENAMED: ClassVar[dict[str, str] | None] = None  # regular expressions that rename the weights in a file
    shortest_seconds = 0.2  # enough to give one frame in every family
    longest_seconds = 30.0

    def __init__(self, architecture: Architecture, depth: int, folder: Path | None = None) -> None:
        """Build the model's first `depth` layers, with the weights in the `folder` or with random ones."""
        super().__init__()
        self.config = self.config_of({**architecture, self.DEPTH_KEY: depth})
        self.front_end_settings: dict[str, Any] = _only(self.FRONT_END_KEYS, architecture)
        self.sample_rate: int = self.front_end_settings.get("sampling_rate", 16000)
        self.model: Any = self._pretrained(folder) if folder else self.classes(self.config).model(self.config)

    @staticmethod
    @abstractmethod
    def classes(config: Any = None) -> _Classes:
        """Return this family's config, model and layer classes from `transformers`."""

    @abstractmethod
    def embedded(self, waveform: np.ndarray, device: torch.device) -> Tensor:
        """(samples,) -> the first layer's input, (1, tokens, features)."""

    @abstractmethod
    def timed(self, tokens: Tensor) -> TimedFrames:
        """Turn (tokens, features) into frames, with their spacing and the time of the first one."""

    @property
    def layers(self) -> nn.ModuleList:
        return self.model.layers

    @classmethod
    def architecture_in(cls, config: Mapping[str, Any], front_end: Mapping[str, Any]) -> Architecture:
        return _only(cls.KEYS, config) | _only(cls.FRONT_END_KEYS, front_end)

    @classmethod
    def config_of(cls, architecture: Architecture) -> Any:
        require_transformers()
        return cls.classes().config(**_only(cls.KEYS, architecture), attn_implementation="sdpa")

    def frames(self, waveform: np.ndarray, device: torch.device, outputs: Sequence[int]) -> TimedFrames:
        """Encode a waveform, and concatenate the features of the layers whose numbers are in `outputs`."""
        states = [self.embedded(waveform, device)]
        for layer in self.layers:
            states.append(layer(states[-1], None))
        return self.timed(torch.cat([states[number][0] for number in outputs], 1))

    def _pretrained(self, folder: Path) -> nn.Module:
        with _quietly():
            model, found = self.classes(self.config).model.from_pretrained(
                folder,
                config=self.config,
                key_mapping=self.RENAMED,
                dtype=torch.float32,
                attn_implementation="sdpa",
                use_safetensors=True,
                local_files_only=True,
                output_loading_info=True,
            )
        # The library would fill missing weights with random numbers. `masked_spec_embed` may be missing, since only
        # wav2vec 2's own training uses it.
        if lacking := sorted(set(found["missing_keys"]) - {"masked_spec_embed"}):
            raise UserError(f"the weights in {folder} lack {some(lacking)}")
        return model


class Whisper(Family):
    """Whisper's encoder, which was trained on 30 s. Shorter audio takes the first positions, and is not padded."""

    KEYS = (
        *("num_mel_bins", "d_model", "encoder_layers", "encoder_attention_heads", "encoder_ffn_dim"),
        *("activation_function", "max_source_positions"),
    )
    FRONT_END_KEYS = ("sampling_rate", "hop_length", "n_fft")
    DEPTH_KEY = "encoder_layers"
    RENAMED: ClassVar = {r"^(model\.)?encoder\.": ""}

    def __init__(self, architecture: Architecture, depth: int, folder: Path | None = None) -> None:
        super().__init__(architecture, depth, folder)
        from transformers import WhisperFeatureExtractor

        self.front_end = WhisperFeatureExtractor(self.config.num_mel_bins, **self.front_end_settings)
        self.frame_seconds = 2 * self.front_end.hop_length / self.sample_rate
        self.longest_seconds = self.config.max_source_positions * self.frame_seconds

    @staticmethod
    def classes(config: Any = None) -> _Classes:
        from transformers.models.whisper.modeling_whisper import WhisperConfig, WhisperEncoder, WhisperEncoderLayer

        return _Classes(WhisperConfig, WhisperEncoder, WhisperEncoderLayer)

    def embedded(self, waveform: np.ndarray, device: torch.device) -> Tensor:
        mels = self.front_end(waveform, sampling_rate=self.sample_rate, max_length=len(waveform), return_tensors="pt")
        tokens = gelu(self.model.conv2(gelu(self.model.conv1(mels.input_features.to(device))))).mT
        return tokens + self.model.embed_positions.weight[: tokens.shape[1]]

    def timed(self, tokens: Tensor) -> TimedFrames:
        return TimedFrames(tokens, self.frame_seconds, 0)


class Wav2Vec2(Family):
    KEYS = (
        *("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act"),
        *("layer_norm_eps", "feat_extract_norm", "feat_extract_activation", "conv_dim", "conv_stride", "conv_kernel"),
        *("conv_bias", "num_conv_pos_embeddings", "num_conv_pos_embedding_groups", "do_stable_layer_norm"),
        "adapter_attn_dim",
    )
    FRONT_END_KEYS = ("sampling_rate", "do_normalize")

    def __init__(self, architecture: Architecture, depth: int, folder: Path | None = None) -> None:
        super().__init__(architecture, depth, folder)
        from transformers import Wav2Vec2FeatureExtractor

        self.front_end = Wav2Vec2FeatureExtractor(**self.front_end_settings)
        self.model.masked_spec_embed = None

    @staticmethod
    def classes(config: Any = None) -> _Classes:
        from transformers.models.wav2vec2 import modeling_wav2vec2 as library

        norms_first = config and config.do_stable_layer_norm
        layer = library.Wav2Vec2EncoderLayerStableLayerNorm if norms_first else library.Wav2Vec2EncoderLayer
        return _Classes(library.Wav2Vec2Config, library.Wav2Vec2Model, layer)

    @property
    def layers(self) -> nn.ModuleList:
        return self.model.encoder.layers

    def embedded(self, waveform: np.ndarray, device: torch.device) -> Tensor:
        samples = self.front_end(waveform, sampling_rate=self.sample_rate, return_tensors="pt").input_values
        tokens, _ = self.model.feature_projection(self.model.feature_extractor(samples.to(device)).mT)
        tokens = tokens + self.model.encoder.pos_conv_embed(tokens)
        return tokens if self.config.do_stable_layer_norm else self.model.encoder.layer_norm(tokens)

    def timed(self, tokens: Tensor) -> TimedFrames:
        """Time the frames. The convolutions have no padding, so the first is centred in their receptive field."""
        strides = self.config.conv_stride
        heard = 1 + sum((size - 1) * math.prod(strides[:index]) for index, size in enumerate(self.config.conv_kernel))
        return TimedFrames(tokens, math.prod(strides) / self.sample_rate, heard / 2 / self.sample_rate)


class SpectrogramTransformer(Family):
    """A frame is the mean of the patches at one time. Shorter audio takes the first positions of each row."""

    KEYS = (
        *("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act"),
        *("layer_norm_eps", "patch_size", "qkv_bias", "frequency_stride", "time_stride", "max_length", "num_mel_bins"),
    )
    FRONT_END_KEYS = ("sampling_rate", "do_normalize", "mean", "std")
    WINDOW_SECONDS, HOP_SECONDS = 0.025, 0.01  # of its mels
    CLIP_TOKENS = 2  # before the patches

    def __init__(self, architecture: Architecture, depth: int, folder: Path | None = None) -> None:
        super().__init__(architecture, depth, folder)
        from transformers import ASTFeatureExtractor

        sizes = {"num_mel_bins": self.config.num_mel_bins, "max_length": self.config.max_length}
        self.front_end = ASTFeatureExtractor(**sizes, **self.front_end_settings)
        self.longest_seconds = self.WINDOW_SECONDS + (self.config.max_length - 1) * self.HOP_SECONDS
        self.rows, self.columns = self.model.embeddings.get_shape(self.config)

    @staticmethod
    def classes(config: Any = None) -> _Classes:
        from transformers.models.audio_spectrogram_transformer import modeling_audio_spectrogram_transformer as library

        return _Classes(library.ASTConfig, library.ASTModel, library.ASTLayer)

    def embedded(self, waveform: np.ndarray, device: torch.device) -> Tensor:
        mels = self.front_end(waveform, sampling_rate=self.sample_rate, return_tensors="pt").input_values
        tokens = self.model.embeddings(mels.to(device))
        heard = 1 + int((len(waveform) / self.sample_rate - self.WINDOW_SECONDS) / self.HOP_SECONDS + 1e-6)
        columns = 1 + (heard - self.config.patch_size) // self.config.time_stride
        patches = tokens[:, self.CLIP_TOKENS :].unflatten(1, (self.rows, self.columns))[:, :, :columns]
        return torch.cat([tokens[:, : self.CLIP_TOKENS], patches.flatten(1, 2)], 1)

    def timed(self, tokens: Tensor) -> TimedFrames:
        frames = tokens[self.CLIP_TOKENS :].unflatten(0, (self.rows, -1)).mean(0)
        patch_seconds = self.WINDOW_SECONDS + (self.config.patch_size - 1) * self.HOP_SECONDS
        return TimedFrames(frames, self.config.time_stride * self.HOP_SECONDS, patch_seconds / 2)


FAMILIES: dict[str, type[Family]] = {
    "whisper": Whisper,
    "wav2vec2": Wav2Vec2,
    "audio-spectrogram-transformer": SpectrogramTransformer,
}


def learning_layers(spec: EncoderSpec) -> nn.ModuleList:
    """Build the encoder's layers that are fine-tuned, with random weights."""
    if not (spec.family and spec.fine_tune):
        return nn.ModuleList()
    with blaming_the_files(spec.name):
        config = (family := FAMILIES[spec.family]).config_of(spec.architecture)
        return nn.ModuleList(family.classes(config).layer(config) for _ in range(spec.fine_tune))


@contextmanager
def blaming_the_files(name: object) -> Iterator[None]:
    """Turn any error into a UserError. The library raises many kinds for a config or weights that it cannot use."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())
        raise UserError(f"the encoder {name} cannot be loaded: {type(error).__name__}: {reason}") from error


def _only(keys: Sequence[str], values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: values[key] for key in keys if key in values}


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the library's progress bars and its list of unused weights, such as a decoder's."""
    from transformers.utils import logging

    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
