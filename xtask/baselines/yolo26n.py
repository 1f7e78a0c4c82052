"""Exports YOLO26n as ONNX, for two classes at 640x384. Its weights are random, which suffices for timing."""

import os
import sys
from pathlib import Path


def main() -> None:
    onnx_path = Path(sys.argv[1]).resolve()
    os.chdir(onnx_path.parent)
    # ultralytics reads these variables when it is imported.
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=os.getcwd())
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel

    yolo = YOLO("yolo26n.yaml")
    model_arguments = yolo.model.args
    yolo.model = DetectionModel("yolo26n.yaml", nc=2, verbose=False)
    yolo.model.task = "detect"
    yolo.model.args = model_arguments
    Path(yolo.export(format="onnx", imgsz=(384, 640), simplify=False)).rename(onnx_path)


if __name__ == "__main__":
    main()
