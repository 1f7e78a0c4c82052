"""Times our detector and the baseline runtimes on the same frames and cores, and prints a table.

Each measurement runs in its own process, so that its peak memory is its own and no idle threads disturb it.
"""

import json
import os
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROUND_COUNT = 3
STAGES = ["preparation", "network", "decoding", "to_boxes", "localisation", "tracking", "to_fruit"]
TRAINING_BATCH_SIZE = 16
TRAINING_SIDE_PX = 384
SCRIPT_DIRECTORY = Path(__file__).parent

Command = list[str | Path]


@dataclass
class Benchmark:
    """The parameters that all measurements share."""

    device: str
    pickctl: Path
    output_directory: Path


@dataclass
class Measurement:
    """The result of one process."""

    # For each stage, the median and the 99th percentile.
    stages_ms: dict[str, list[float]]
    peak_memory_mb: float


def measure_command(command: Command) -> Measurement:
    """Runs `command`, which must print the JSON of `pickctl bench`."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed with wait status {status}")
    report = json.loads(stdout)
    if "in place of" in report.get("engine", ""):
        sys.exit(f"{command} fell back to the {report['engine']}")
    return Measurement(report["stages_ms"], usage.ru_maxrss / 1024)


def export_layers(benchmark: Benchmark, model: Path) -> Path:
    """Writes the layer graph of `model` as JSON, and returns its path."""
    layers_path = benchmark.output_directory / f"{model.stem}.json"
    layers_path.write_bytes(subprocess.check_output([benchmark.pickctl, "describe", "--layers", "--model", model]))
    return layers_path


def export_onnx(benchmark: Benchmark, model: Path, size: str) -> Path:
    """Writes `model` as ONNX for an input of `size`, such as `448x252`, and returns its path."""
    onnx_path = benchmark.output_directory / f"{model.stem}.onnx"
    command: Command = [benchmark.pickctl, "export", "--model", model, "--size", size]
    subprocess.run([*command, "--out", onnx_path, "--overwrite"], check=True, stdout=subprocess.DEVNULL)
    return onnx_path


def build_commands(benchmark: Benchmark, models: list[Path]) -> dict[str, Command]:
    """Writes the frames and the exports, and returns the command for each row of the table."""
    device = benchmark.device
    frame_directory = benchmark.output_directory / "frames"
    yolo_path = benchmark.output_directory / "yolo26n.onnx"
    run_baseline: Command = [sys.executable, SCRIPT_DIRECTORY / "runtime_benchmark.py", frame_directory]
    run_pickctl: Command = [benchmark.pickctl, "bench", "--json"]
    save_frames: Command = [*run_pickctl, "--boxes-only", "--overwrite", "--save", frame_directory]
    subprocess.run(save_frames, check=True, stdout=subprocess.DEVNULL)

    runtimes = ["onnxruntime", "openvino-f32"] if device == "cpu" else []
    devices_by_engine = {"pickd": device}
    if runtimes and "avx512_bf16" in Path("/proc/cpuinfo").read_text():
        runtimes.append("openvino-bf16")
        devices_by_engine["pickd-bf16"] = "auto"
    if runtimes and not yolo_path.exists():
        subprocess.run([sys.executable, SCRIPT_DIRECTORY / "yolo26n.py", yolo_path], check=True, stdout=sys.stderr)

    commands = {f"YOLO26n 640x384, {runtime}": [*run_baseline, runtime, yolo_path] for runtime in runtimes}
    for model in models:
        layers_path = export_layers(benchmark, model)
        width_px = json.loads(layers_path.read_text())["input_px"]
        size = f"{width_px}x{width_px * 9 // 16}"
        onnx_path = export_onnx(benchmark, model, size)
        # The stages after detection need a model that finds the simulator's fruit.
        scope_flags = [] if model == models[0] else ["--boxes-only"]
        for engine, engine_device in devices_by_engine.items():
            settings_path = benchmark.output_directory / f"{model.stem}-{engine_device}.toml"
            quoted_model = json.dumps(str(model.resolve()))
            settings_path.write_text(f"detector = {{ model = {quoted_model}, device = '{engine_device}' }}")
            commands[f"{model.stem} {size}, {engine}"] = [*run_pickctl, "--config", settings_path, *scope_flags]
        for runtime in runtimes:
            commands[f"{model.stem} {size}, {runtime}"] = [*run_baseline, runtime, onnx_path]
        for mode in ["eager"] if device == "cpu" else ["eager", "graph"]:
            run_pytorch: Command = [sys.executable, SCRIPT_DIRECTORY / "pytorch.py", layers_path, device, mode]
            commands[f"{model.stem} {size}, pytorch-{mode}"] = [*run_pytorch, frame_directory]
    return commands


def compare_inference(benchmark: Benchmark, models: list[Path]) -> None:
    """Prints the median over the rounds of each stage's times, and the highest peak memory."""
    commands = build_commands(benchmark, models)
    rounds = [{name: measure_command(command) for name, command in commands.items()} for _ in range(ROUND_COUNT)]
    print(f"Milliseconds, median / 99th percentile; the median of {ROUND_COUNT} rounds\n")
    print("| |", " | ".join(STAGES), "| peak MB |")
    for name in commands:
        measurements = [measurements_by_name[name] for measurements_by_name in rounds]
        cells = []
        for stage in STAGES:
            percentiles = zip(*(measurement.stages_ms.get(stage, []) for measurement in measurements), strict=True)
            cells.append(" / ".join(f"{statistics.median(times_ms):.2f}" for times_ms in percentiles))
        peak_memory_mb = max(measurement.peak_memory_mb for measurement in measurements)
        print(f"| {name} |", " | ".join(cells), f"| {peak_memory_mb:.0f} |", flush=True)


def measure_training_throughput(benchmark: Benchmark, model: Path) -> float:
    """Returns the images per second of `pickctl train` up to its first validation.

    That includes augmentation, the loss and a checkpoint.
    """
    dataset = benchmark.output_directory / "rendered"
    output_model = benchmark.output_directory / "trained.safetensors"
    if not dataset.exists():
        subprocess.run([benchmark.pickctl, "render", "--count", "48", "--out", dataset], check=True, stdout=sys.stderr)
    output_model.with_suffix(".safetensors.checkpoint").unlink(missing_ok=True)
    step_count = "400" if benchmark.device == "cpu" else "6000"
    command: Command = [benchmark.pickctl, "train", dataset, "--from", model, "--out", output_model, "--overwrite"]
    command += ["--device", benchmark.device, "--steps", step_count]
    command += ["--side", str(TRAINING_SIDE_PX), "--set", f"batch={TRAINING_BATCH_SIZE}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        matches = (re.search(r"([\d.]+) images/s", line) for line in process.stderr)
        throughput = float(next(filter(None, matches))[1])
        process.kill()
    return throughput


def compare_training(benchmark: Benchmark, model: Path) -> None:
    """Prints the median training throughput of pickd and of PyTorch."""
    run_pytorch: Command = [sys.executable, SCRIPT_DIRECTORY / "pytorch.py", export_layers(benchmark, model)]
    run_pytorch += [benchmark.device, "train", str(TRAINING_BATCH_SIZE), str(TRAINING_SIDE_PX)]
    pickd_throughputs = []
    pytorch_throughputs = []
    for _ in range(ROUND_COUNT):
        pickd_throughputs.append(measure_training_throughput(benchmark, model))
        pytorch_throughputs.append(float(subprocess.check_output(run_pytorch)))
    print(f"\nTraining {model.stem} on batches of {TRAINING_BATCH_SIZE} at {TRAINING_SIDE_PX} px, in images/s:")
    print(f"pickd {statistics.median(pickd_throughputs):.1f}, PyTorch {statistics.median(pytorch_throughputs):.1f}")


def main() -> None:
    device, pickctl, output_directory, *model_paths = sys.argv[1:]
    benchmark = Benchmark(device, Path(pickctl), Path(output_directory))
    models = [Path(path) for path in model_paths]
    compare_inference(benchmark, models)
    compare_training(benchmark, models[0])


if __name__ == "__main__":
    main()
