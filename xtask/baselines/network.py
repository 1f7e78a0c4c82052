"""One of our networks in PyTorch, with random weights, from the output of `pickctl describe --layers`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Json = Any
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Linear": lambda x: x,
    "Relu": torch.relu_,
    "Silu": functional.silu,
    "Sigmoid": torch.sigmoid,
    "HardSwish": functional.hardswish,
}
# The NCHW dimensions that each kind of reduction covers.
REDUCTION_DIMENSIONS = {"Row": [3], "Column": [2], "Picture": [2, 3], "Pixel": [1]}


def build_conv_branches(conv: Json, input_channels: int, is_folded: bool) -> nn.ModuleList:
    """Returns the parallel branches of a RepVGG convolution. A folded one has one branch and no batch norm."""
    conv_filter = conv["filter"]
    output_channels = conv_filter["outputs"]
    has_batch_norm = conv["offset"] == "Norm" and not is_folded

    def build_branch(kernel_size: int) -> nn.Module:
        convolution = nn.Conv2d(
            input_channels,
            output_channels,
            kernel_size,
            stride=conv_filter["stride"],
            padding=(kernel_size - 1) // 2,
            groups=input_channels if conv_filter["depthwise"] else 1,
            bias=not has_batch_norm,
        )
        return nn.Sequential(convolution, nn.BatchNorm2d(output_channels)) if has_batch_norm else convolution

    branches = [build_branch(conv_filter["size"])]
    if has_batch_norm and conv["with_point"]:
        branches.append(build_branch(1))
    if has_batch_norm and conv["with_identity"]:
        branches.append(nn.BatchNorm2d(output_channels))
    return nn.ModuleList(branches)


def apply_parameterless_layer(kind: str, attributes: Json, inputs: list[Tensor]) -> Tensor:
    """Applies a layer that is no convolution. Learned scales and offsets are skipped, which favours PyTorch."""
    x = inputs[0]
    match kind:
        case "MaxPool":
            return functional.max_pool2d(x, attributes["size"], attributes["stride"], (attributes["size"] - 1) // 2)
        case "Upsample":
            return functional.interpolate(x, scale_factor=2.0)
        case "Sum":
            return ACTIVATIONS[attributes](x + inputs[1] if len(inputs) > 1 else x)
        case "Concat":
            return torch.cat(inputs, 1)
        case "Summarise":
            statistic, extent = attributes
            reduce = torch.mean if statistic == "Mean" else torch.amax
            return reduce(x, REDUCTION_DIMENSIONS[extent], keepdim=True)
        case "Scale":
            return x * inputs[1]
        case _:
            return x


class Network(nn.Module):  # type: ignore[misc, unused-ignore]
    """The first `frozen_layer_count` layers have their batch norm folded, as in inference, and get no gradients."""

    def __init__(self, graph: Json, frozen_layer_count: int) -> None:
        super().__init__()
        self.graph = graph
        self.convolutions = nn.ModuleDict()
        for index, layer in enumerate(graph["layers"]):
            if layer["op"]["kind"] == "Conv":
                is_frozen = index < frozen_layer_count
                input_channels = graph["channels"][layer["inputs"][0]]
                branches = build_conv_branches(layer["op"]["with"], input_channels, is_frozen)
                self.convolutions[str(index)] = branches.requires_grad_(not is_frozen)

    def forward(self, images: Tensor) -> list[Tensor]:
        feature_maps = [images]
        for index, layer in enumerate(self.graph["layers"]):
            kind = layer["op"]["kind"]
            attributes = layer["op"].get("with")
            inputs = [feature_maps[input_index] for input_index in layer["inputs"]]
            if kind == "Conv":
                first_output, *other_outputs = (branch(inputs[0]) for branch in self.convolutions[str(index)])
                activated = ACTIVATIONS[attributes["activation"]](sum(other_outputs, first_output))
                residuals = inputs[1:]
                feature_maps.append(sum(residuals, activated))
            else:
                feature_maps.append(apply_parameterless_layer(kind, attributes, inputs))
        return [feature_maps[output_index] for output_index in self.graph["outputs"]]
