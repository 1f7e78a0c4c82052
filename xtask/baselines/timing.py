"""Times a baseline by the method of `pickctl bench`, and prints the times in its JSON format."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

TIMED_ROUND_COUNT = 10
MIN_CONFIDENCE = 0.25
NMS_IOU_THRESHOLD = 0.5

Array = NDArray[Any]
Outputs = TypeVar("Outputs")


def read_frames(directory: str) -> list[Array]:
    """Reads each image in `directory` as RGB, in name order."""
    # OpenCV's threads would contend with the runtime's.
    cv2.setNumThreads(1)
    return [np.asarray(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)) for path in sorted(Path(directory).iterdir())]


def time_stages(
    frames: list[Array],
    preprocess_frame: Callable[[Array], object],
    run_network: Callable[[], Outputs],
    decode_boxes: Callable[[Outputs], object],
) -> None:
    """Prints the median and the 99th percentile of each stage and of their sum, after one warm-up round."""
    durations_s = []
    for frame in frames * (1 + TIMED_ROUND_COUNT):
        started_at = time.perf_counter()
        preprocess_frame(frame)
        preprocessed_at = time.perf_counter()
        outputs = run_network()
        predicted_at = time.perf_counter()
        decode_boxes(outputs)
        decoded_at = time.perf_counter()
        stage_durations_s = [preprocessed_at - started_at, predicted_at - preprocessed_at, decoded_at - predicted_at]
        durations_s.append([*stage_durations_s, decoded_at - started_at])
    timed_durations_ms = 1e3 * np.array(durations_s[len(frames) :])
    percentiles_ms = np.percentile(timed_durations_ms, [50, 99], axis=0).T.tolist()
    stages = zip(["preparation", "network", "decoding", "to_boxes"], percentiles_ms, strict=True)
    json.dump({"stages_ms": dict(stages)}, sys.stdout)
