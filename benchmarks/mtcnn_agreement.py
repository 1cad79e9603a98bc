"""Compares our MTCNN with facenet-pytorch's, on a folder of portraits.

    python benchmarks/mtcnn_agreement.py PHOTOGRAPHS

It needs facenet-pytorch, whose weights both use.
"""

import json
import pathlib
import sys
import time
from unittest import mock

import facenet_pytorch
import numpy as np
import torch

import thermojax
from thermojax.models.weights.torch_files import read_state_dict


def load_legacy_weights(path):
    """PyTorch 2.16 no longer reads the format of facenet-pytorch's files."""
    return {name: torch.tensor(value) for name, value in read_state_dict(path).items()}


def main(directory):
    ours = thermojax.load_face_model(pathlib.Path(facenet_pytorch.__file__).parent / "data")
    with mock.patch.object(torch, "load", load_legacy_weights):
        theirs = facenet_pytorch.MTCNN(select_largest=False)
    rows = []
    seconds = []
    for file in sorted(pathlib.Path(directory).rglob("*.jpg")):
        image = thermojax.read_picture(file)
        started = time.perf_counter()
        faces = ours.detect(image)
        between = time.perf_counter()
        boxes, _, points = theirs.detect(image, landmarks=True)
        seconds.append((between - started, time.perf_counter() - between))
        same = len(faces) == (0 if boxes is None else len(boxes))
        gaps = [0, 0]
        if same and faces:
            gaps = [
                np.abs(faces[0][k] - x[0]).max() for k, x in (("box", boxes), ("landmarks", points))
            ]
        rows.append([len(faces) > 0, same, *gaps])
    found, same, box, landmarks = np.array(rows, float).T
    result = {"images": len(rows), "with_a_face": found.sum(), "with_as_many_faces": same.sum()}
    result |= {"largest_gap_px": {"box": box.max(), "landmarks": landmarks.max()}}
    result |= {"gap_over_1_px": int((np.maximum(box, landmarks) > 1).sum())}
    print(json.dumps(result | {"median_ms_ours_theirs": (1000 * np.median(seconds, 0)).tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
