"""Times an ONNX model in ONNX Runtime or OpenVINO, from frame to boxes, and prints JSON."""

import os
import sys
from collections.abc import Callable

import cv2
import numpy as np
from timing import MIN_CONFIDENCE, NMS_IOU_THRESHOLD, Array, read_frames, time_stages

THREAD_COUNT = len(os.sched_getaffinity(0))
# The input value of the rows below the scaled frame: mid grey.
PADDING_VALUE = 0.45

Network = Callable[[Array], list[Array]]


def load_network(runtime: str, onnx_path: str) -> tuple[Network, list[int]]:
    """Returns the network and its input shape. Imports only `runtime`, so that no other adds to the peak memory."""
    if runtime == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREAD_COUNT
        session = onnxruntime.InferenceSession(onnx_path, options)
        return lambda input_tensor: session.run(None, {"images": input_tensor}), session.get_inputs()[0].shape

    import openvino

    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": THREAD_COUNT,
        "ENABLE_HYPER_THREADING": True,
        "INFERENCE_PRECISION_HINT": runtime.removeprefix("openvino-"),
    }
    model = openvino.Core().compile_model(onnx_path, "CPU", config)
    request = model.create_infer_request()

    def run_inference(input_tensor: Array) -> list[Array]:
        return list(request.infer([input_tensor], share_inputs=True, share_outputs=True).values())

    return run_inference, list(model.input(0).shape)


def preprocess_frame(frame: Array, input_tensor: Array) -> None:
    """Scales `frame` to the width of the NCHW `input_tensor`, and writes it there, normalised to 0..1."""
    width = input_tensor.shape[3]
    height = width * frame.shape[0] // frame.shape[1]
    scaled = cv2.resize(frame, (width, height))
    np.multiply(scaled.transpose(2, 0, 1), np.float32(1 / 255), out=input_tensor[0, :, :height])


def decode_boxes(outputs: list[Array]) -> Array:
    """Returns the boxes that pass non-maximum suppression, as left, top, width and height."""
    if len(outputs) == 1:
        # YOLO26n has a column for each box: centre, size and class scores.
        scores = outputs[0][0, 4:].max(axis=0)
        boxes = outputs[0][0, :4].T[scores >= MIN_CONFIDENCE]
        xywh_boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]])
    else:
        scores = outputs[1][0].max(axis=1)
        boxes = outputs[0][0][scores >= MIN_CONFIDENCE]
        xywh_boxes = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    indices = cv2.dnn.NMSBoxes(xywh_boxes.tolist(), scores[scores >= MIN_CONFIDENCE].tolist(), 0, NMS_IOU_THRESHOLD)
    return np.take(xywh_boxes, np.array(indices, int), axis=0)


def main() -> None:
    frame_directory, runtime, onnx_path = sys.argv[1:]
    network, input_shape = load_network(runtime, onnx_path)
    input_tensor = np.full(input_shape, PADDING_VALUE, np.float32)
    time_stages(
        read_frames(frame_directory),
        lambda frame: preprocess_frame(frame, input_tensor),
        lambda: network(input_tensor),
        decode_boxes,
    )


if __name__ == "__main__":
    main()
