"""Runs an exported model on one image in ONNX Runtime, and prints its outputs as JSON.

The heads are concatenated, each in channels-last order. The image must have the model's input size.
"""

import json
import sys

import cv2
import numpy as np
import onnx
import onnxruntime

onnx_path, image_path = sys.argv[1:]
onnx.checker.check_model(onnx_path, full_check=True)
input_tensor = cv2.imread(image_path)[None, :, :, ::-1].transpose(0, 3, 1, 2).astype(np.float32) / 255
output_names = ["boxes", "scores", "head0", "head1", "head2"]
session = onnxruntime.InferenceSession(onnx_path)
boxes, scores, *heads = session.run(output_names, {"images": input_tensor})
outputs = {
    "heads": np.concatenate([head.transpose(0, 2, 3, 1).ravel() for head in heads]).tolist(),
    "boxes": boxes.ravel().tolist(),
    "scores": scores[0].max(axis=1).tolist(),
}
if any(output.name == "keypoints" for output in session.get_outputs()):
    outputs["keypoints"] = session.run(["keypoints"], {"images": input_tensor})[0].ravel().tolist()
json.dump(outputs, sys.stdout)
