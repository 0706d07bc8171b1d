"""Changing a network's layers between their plain and their fast forms.

A fast form is a subclass that replaces `forward` alone. So a layer only changes its class, and keeps its parameters,
their names and their order.
"""

from collections.abc import Mapping

from torch import nn

from mtl_sed.nn.blocks import GatedPool, MaxBlock, PaddedConv
from mtl_sed.nn.dynamic_conv import FrequencyDynamicConv
from mtl_sed.nn.fast.conv import FastPaddedConv
from mtl_sed.nn.fast.dropout import FastDropout
from mtl_sed.nn.fast.dynamic_conv import FastDynamicConv
from mtl_sed.nn.fast.gate import FastGatedPool
from mtl_sed.nn.fast.gru import FastBiGru
from mtl_sed.nn.fast.max_block import FastMaxBlock
from mtl_sed.nn.gru import BiGru
from mtl_sed.nn.norm import WholeBatchNorm1d, WholeBatchNorm2d, WholeBatchNorm3d

FAST_FORMS: dict[type[nn.Module], type[nn.Module]] = {
    PaddedConv: FastPaddedConv,
    FrequencyDynamicConv: FastDynamicConv,
    GatedPool: FastGatedPool,
    MaxBlock: FastMaxBlock,
    BiGru: FastBiGru,
    nn.Dropout: FastDropout,
    # These let several ranks share a batch.
    nn.BatchNorm1d: WholeBatchNorm1d,
    nn.BatchNorm2d: WholeBatchNorm2d,
    nn.BatchNorm3d: WholeBatchNorm3d,
}


def use_fast_forms[Layers: nn.Module](layers: Layers) -> Layers:
    """Swap plain layers for their fast forms, in place and at any depth. Subclasses of them are left alone."""
    return _swapped(layers, FAST_FORMS)


def use_plain_forms[Layers: nn.Module](layers: Layers) -> Layers:
    """Swap fast forms back for their plain layers, in place and at any depth."""
    return _swapped(layers, {fast: plain for plain, fast in FAST_FORMS.items()})


def _swapped[Layers: nn.Module](layers: Layers, forms: Mapping[type[nn.Module], type[nn.Module]]) -> Layers:
    for layer in layers.modules():
        if form := forms.get(type(layer)):
            layer.__class__ = form
    return layers
