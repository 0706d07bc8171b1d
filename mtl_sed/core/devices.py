"""Choosing the CPU or a GPU, and making sure that the GPU works before any time is spent on the audio."""

import logging
import os
import re
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import torch

from mtl_sed.core.errors import UserError

log = logging.getLogger(__name__)

DEVICE_NAME = re.compile(r"auto|cpu|(cuda|gpu)(:(?P<index>\d+))?")
BUILDS = "https://pytorch.org/get-started/previous-versions/"
QUERY_SECONDS = 10


def choose_device(name: str, cpu_option: str) -> torch.device:
    """Return the device for auto, cpu, cuda or cuda:N. `cpu_option` is what the user types to choose the CPU.

    `auto` takes the first GPU. If that GPU does not work, a warning says why and the CPU is used.
    """
    if not (match := DEVICE_NAME.fullmatch(name.lower())):
        raise UserError(f"{name} is not a device; give auto, cpu, cuda or cuda:N")
    if match[0] == "cpu" or (match[0] == "auto" and not has_gpu()):
        return torch.device("cpu")
    try:
        return working_gpu(int(match["index"] or 0), cpu_option)
    except UserError as error:
        if match[0] != "auto":
            raise
        log.warning("Using the CPU, since %s.", error)
        return torch.device("cpu")


def has_gpu() -> bool:
    """Return whether PyTorch finds a GPU, working or not. Warn if there is one but PyTorch is built without CUDA."""
    if torch.backends.cuda.is_built():
        return torch.cuda.device_count() > 0
    if os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and (cards := _cards()):
        log.warning("Using the CPU, since %s.", _no_cuda_build(cards))
    return False


def working_gpu(index: int, cpu_option: str) -> torch.device:
    """Return the GPU after running a test kernel on it.

    PyTorch also lists GPUs whose driver is too old, or for which it has no kernels.
    """
    instead = f"To use the CPU, add {cpu_option}"
    if not torch.backends.cuda.is_built():
        raise UserError(f"{_no_cuda_build(_cards())}. {instead}")
    if index >= (count := torch.cuda.device_count()):
        raise UserError(f"GPU {index} was asked for, and PyTorch finds {count} CUDA devices, counted from 0. {instead}")
    device = torch.device("cuda", index)
    try:
        with warnings.catch_warnings(action="ignore"):  # the message below says the same
            torch.ones(1, device=device).add(1).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        reason = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        remedy = (
            "Wait until it is free, or choose another GPU"
            if re.search("out of memory|busy", reason)
            else f"Install a build of PyTorch that suits this card and its driver, from {BUILDS}"
        )
        card = f" (this machine has {cards})" if (cards := _cards()) else ""
        build = f"PyTorch {torch.__version__}, which is built for CUDA {torch.version.cuda}"
        raise UserError(f"GPU {index}{card} does not work with {build}: {reason}. {remedy}. {instead}") from None
    return device


def _no_cuda_build(cards: str) -> str:
    return f"PyTorch {torch.__version__} is built without CUDA, and cannot use {cards or 'a GPU'}; see {BUILDS}"


def _cards() -> str:
    """Return the GPUs' names from nvidia-smi, which needs no working CUDA, or "" if there is no driver."""
    if not shutil.which("nvidia-smi"):
        return ""
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, check=True, timeout=QUERY_SECONDS).stdout
    except subprocess.SubprocessError:
        return ""
    return " and ".join(line.replace(", ", " with driver ") for line in dict.fromkeys(lines.splitlines()))


@contextmanager
def computing_on(device: torch.device) -> Iterator[None]:
    """On a GPU, keep float32 exact: by default cuDNN rounds it to TF32 in convolutions and GRUs.

    On the CPU, hide CUDA. Lightning and PyTorch's optimisers otherwise start it wherever they find a GPU.
    """
    if device.type == "cpu":
        with patch.multiple(torch.cuda, is_available=lambda: False, device_count=lambda: 0):
            yield
    else:
        with exact_float32():
            yield


@contextmanager
def exact_float32() -> Iterator[None]:
    with _cudnn_rounding(False):
        yield


@contextmanager
def rounding_to_tf32() -> Iterator[None]:
    """Let a GPU round the inputs of float32 products to TF32's 10 bits, so that it can use its tensor cores."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        with _cudnn_rounding(True):
            yield
    finally:
        torch.set_float32_matmul_precision(before)


@contextmanager
def _cudnn_rounding(is_allowed: bool) -> Iterator[None]:
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, is_allowed
    try:
        yield
    finally:
        if before != is_allowed:  # Otherwise `before` may be another thread's setting, which that thread restores.
            torch.backends.cudnn.allow_tf32 = before
