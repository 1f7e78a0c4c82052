"""Compares `pickctl detect` on Ultralytics' ONNX exports with Ultralytics' own predictions.

Usage: ultralytics_agreement.py PICKCTL OUTPUT_DIRECTORY
Each network is trained briefly on rendered frames, and its weights are reused by later runs.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import onnxruntime

NETWORKS = ["yolov5n", "yolov8n", "yolo11n", "yolo26n"]
FRAME_COUNT = 16
EPOCH_COUNT = 40
INPUT_PX = 160
# Briefly trained networks have low scores, so each image's best boxes are compared at any score.
MIN_CONFIDENCE = 0.001
BOXES_PER_IMAGE = 3
BOX_TOLERANCE_PX = 1.0
SCORE_TOLERANCE = 0.01


def load_trained_model(network: str, dataset: Path, directory: Path) -> Any:
    """Trains `network` from random weights, unless an earlier run has."""
    from ultralytics import YOLO

    weights = directory / network / "weights" / "last.pt"
    if not weights.exists():
        YOLO(f"{network}.yaml").train(
            data=dataset / "ultralytics.yaml",
            project=directory,
            name=network,
            exist_ok=True,
            epochs=EPOCH_COUNT,
            imgsz=INPUT_PX,
            batch=8,
            nbs=8,
            warmup_epochs=0,
            optimizer="AdamW",
            lr0=0.004,
            mosaic=0,
            workers=0,
            cache=True,
            val=False,
            plots=False,
            amp=False,
        )
    return YOLO(weights)


def run_pickctl(pickctl: str, model: Path, images: list[Path]) -> list[Any]:
    """Returns the detections in each of `images`."""
    library = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"))
    command = [pickctl, "detect", "--json", f"--conf={MIN_CONFIDENCE}", f"--model={model}"]
    environment = os.environ | {"ORT_DYLIB_PATH": str(library)}
    output = subprocess.check_output([*command, *images], env=environment, text=True)
    return [json.loads(line)["detections"] for line in output.splitlines()]


def check_agreement(model: Any, pickctl: str, images: list[Path], export_options: Any) -> bool:
    """Prints the largest errors of one export, and returns whether they are within tolerance."""
    export = Path(model.export(format="onnx", imgsz=INPUT_PX, simplify=False, **export_options))
    errors = []
    for image, detections in zip(images, run_pickctl(pickctl, export, images)):
        options = {"imgsz": INPUT_PX, "conf": MIN_CONFIDENCE, "verbose": False}
        result = model.predict(image, rect=export_options["dynamic"], **options)[0]
        for *expected_box, score, class_index in result.boxes.data.tolist()[:BOXES_PER_IMAGE]:
            candidates = [
                (
                    max(abs(actual - edge) for actual, edge in zip(other["box"], expected_box)),
                    abs(other["score"] - score),
                    score,
                )
                for other in detections
                if other["class"] == result.names[int(class_index)]
            ]
            errors.append(min(candidates, default=(float("inf"), 1.0, score)))
    box_error_px, score_error, max_score = (max(column) for column in zip(*errors))
    print(
        f"{export.parents[1].name} {export_options}: {len(errors)} boxes with scores up to "
        f"{max_score:.2f} differ by at most {box_error_px:.2f} px and {score_error:.4f}"
    )
    return bool(box_error_px <= BOX_TOLERANCE_PX and score_error <= SCORE_TOLERANCE)


def main() -> None:
    pickctl = sys.argv[1]
    directory = Path(sys.argv[2]).resolve()
    directory.mkdir(parents=True, exist_ok=True)
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    os.environ.update(YOLO_CONFIG_DIR=str(directory))
    dataset = directory / "rendered"
    if not dataset.exists():
        subprocess.check_call([pickctl, "render", f"--out={dataset}", f"--count={FRAME_COUNT}"])
        # Ultralytics needs a `val` split.
        description = "train: images/train\nval: images/train\nnames: [ripe, unripe]\n"
        (dataset / "ultralytics.yaml").write_text(description)
    images = sorted(dataset.glob("images/train/*.png"))
    results = []
    for network in NETWORKS:
        model = load_trained_model(network, dataset, directory)
        for is_dynamic in [False, True]:
            results.append(check_agreement(model, pickctl, images, {"dynamic": is_dynamic}))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
