"""Solves a hand-eye calibration with OpenCV, by Park's method and then by Daniilidis's.

Standard input is a JSON list of pairs of 4x4 matrices: the camera's mount in the base frame, and the target in the
camera frame. Standard output is a JSON list with one 4x4 matrix for each method: the camera in its mount's frame.
"""

import json
import sys

import cv2
import numpy as np

mount_poses, target_poses = np.array(json.load(sys.stdin)).transpose(1, 0, 2, 3)
solutions = []
for method in (cv2.CALIB_HAND_EYE_PARK, cv2.CALIB_HAND_EYE_DANIILIDIS):
    rotation, translation = cv2.calibrateHandEye(
        list(mount_poses[:, :3, :3]),
        list(mount_poses[:, :3, 3]),
        list(target_poses[:, :3, :3]),
        list(target_poses[:, :3, 3]),
        method=method,
    )
    camera_pose = np.eye(4)
    camera_pose[:3, :3] = rotation
    camera_pose[:3, 3:] = translation
    solutions.append(camera_pose.tolist())
json.dump(solutions, sys.stdout)
