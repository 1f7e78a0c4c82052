"""Prints pycocotools' mAP50 and mAP50-95 for a file of `pickctl detect --json` lines.

The ground truth is read here from each image's YOLO label file, independently of pickd.
"""

import contextlib
import json
import sys
from pathlib import Path

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

CLASSES = ["ripe", "unripe"]


def read_annotations(image_id, report):
    """Yields the labels of the image in `report` as COCO annotations, without IDs."""
    label_path = Path(report["image"].replace("/images/", "/labels/")).with_suffix(".txt")
    if not label_path.exists():
        return
    for row in label_path.read_text().splitlines():
        class_id, center_x, center_y, width, height = map(float, row.split())
        left_px = (center_x - width / 2) * report["width"]
        top_px = (center_y - height / 2) * report["height"]
        width_px = width * report["width"]
        height_px = height * report["height"]
        yield {
            "image_id": image_id,
            "category_id": int(class_id),
            "bbox": [left_px, top_px, width_px, height_px],
            "area": width_px * height_px,
            "iscrowd": 0,
        }


def convert_detection(image_id, detection):
    """Returns `detection` as a COCO result."""
    left, top, right, bottom = detection["box"]
    return {
        "image_id": image_id,
        "category_id": CLASSES.index(detection["class"]),
        "bbox": [left, top, right - left, bottom - top],
        "score": detection["score"],
    }


images = []
annotations = []
results = []
for image_id, line in enumerate(Path(sys.argv[1]).read_text().splitlines()):
    report = json.loads(line)
    images.append({"id": image_id})
    for annotation in read_annotations(image_id, report):
        annotations.append(annotation | {"id": len(annotations) + 1})
    results.extend(convert_detection(image_id, detection) for detection in report["detections"])

with contextlib.redirect_stdout(sys.stderr):
    ground_truth = COCO()
    categories = [{"id": class_id} for class_id in range(len(CLASSES))]
    ground_truth.dataset = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    ground_truth.createIndex()
    evaluation = COCOeval(ground_truth, ground_truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
map50_95, map50, *_ = evaluation.stats
json.dump({"map50": map50, "map50_95": map50_95}, sys.stdout)
