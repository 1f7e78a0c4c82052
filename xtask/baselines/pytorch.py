"""Times one of our networks in PyTorch, from frame to boxes or in training, and prints JSON."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from network import Json, Network
from timing import MIN_CONFIDENCE, NMS_IOU_THRESHOLD, Array, read_frames, time_stages
from torch import Tensor
from torch.nn import functional
from torchvision.ops import nms

WARMUP_STEP_COUNT = 3
TIMED_STEP_COUNT = 12
# The input is padded to a multiple of the network's largest stride.
MAX_STRIDE_PX = 32
# With random weights, thousands of boxes exceed the confidence. A trained network gives about this many.
CANDIDATE_BOX_COUNT = 32


def capture_cuda_graph(function: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Returns a function that replays `function` as one CUDA graph."""
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(WARMUP_STEP_COUNT):
            function()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = function()

    def replay_graph() -> Tensor:
        graph.replay()
        return output

    return replay_graph


@torch.no_grad()  # type: ignore[untyped-decorator, unused-ignore]
def time_inference(graph: Json, device: str, mode: str, frames: list[Array]) -> None:
    """Prints the time of each stage. `mode` is `eager`, or `graph` for a CUDA graph."""
    dtype = torch.float16 if device == "cuda" else torch.float32
    width = graph["input_px"]
    height = width * 9 // 16
    network = Network(graph, len(graph["layers"])).to(device, dtype, memory_format=torch.channels_last).eval()
    frame_buffer = torch.zeros((1, *frames[0].shape), dtype=torch.uint8, device=device)

    def predict_cells() -> Tensor:
        # Bilinear interpolation is fastest in uint8 on the CPU, and CUDA does not support that type.
        pixels = frame_buffer.permute(0, 3, 1, 2).to(dtype if device == "cuda" else torch.uint8)
        scaled = functional.interpolate(pixels, (height, width), mode="bilinear").to(dtype) / 255
        heads = network(functional.pad(scaled, (0, -width % MAX_STRIDE_PX, 0, -height % MAX_STRIDE_PX)))
        return torch.cat([head[0].flatten(1) for head in heads], 1).T

    launch_network = capture_cuda_graph(predict_cells) if mode == "graph" else predict_cells

    def run_network() -> Tensor:
        cells = launch_network()
        if device == "cuda":
            torch.cuda.synchronize()
        return cells

    def decode_boxes(cells: Tensor) -> None:
        scores, indices = cells[:, 4:].amax(1).float().sigmoid().topk(CANDIDATE_BOX_COUNT)
        nms(cells[indices, :4].float().exp(), scores + MIN_CONFIDENCE, NMS_IOU_THRESHOLD).cpu()

    time_stages(frames, lambda frame: frame_buffer[0].copy_(torch.from_numpy(frame)), run_network, decode_boxes)


def time_training(graph: Json, device: str, batch_size: int, side_px: int) -> None:
    """Prints the images per second in the faster memory layout.

    The batch is preloaded and the loss is trivial, which favours PyTorch.
    """
    throughputs = []
    for layout in (torch.contiguous_format, torch.channels_last):
        network = Network(graph, graph["frozen_through"]).to(device, memory_format=layout)
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        optimizer = torch.optim.AdamW(parameters, fused=True)
        images = torch.rand(batch_size, 3, side_px, side_px, device=device).contiguous(memory_format=layout)
        step_end_times = []
        for _ in range(WARMUP_STEP_COUNT + TIMED_STEP_COUNT):
            optimizer.zero_grad()
            loss = torch.stack([head.square().mean() for head in network(images)]).sum()
            loss.backward()
            optimizer.step()
            loss.item()
            step_end_times.append(time.perf_counter())
        duration_s = step_end_times[-1] - step_end_times[WARMUP_STEP_COUNT - 1]
        throughputs.append(batch_size * TIMED_STEP_COUNT / duration_s)
    json.dump(max(throughputs), sys.stdout)


def main() -> None:
    layers_path, device, mode, *mode_arguments = sys.argv[1:]
    torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(True)
    graph = json.loads(Path(layers_path).read_text())
    if mode == "train":
        batch_size, side_px = map(int, mode_arguments)
        time_training(graph, device, batch_size, side_px)
    else:
        time_inference(graph, device, mode, read_frames(mode_arguments[0]))


if __name__ == "__main__":
    main()
