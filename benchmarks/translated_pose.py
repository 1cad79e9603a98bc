"""Whether a thermal landmark network finds each photograph's pose in its translation.

    python benchmarks/translated_pose.py GNR_RUN THERMAL_LANDMARKS

The run was trained on boxed phantom faces. Each of its test photographs gets a random style.
"""

import json
import sys

import numpy as np

import thermojax
from thermojax.data.sampling.portraits import cut_portrait
from thermojax.imaging import geometry
from thermojax.imaging.landmarks import compute_eye_centers
from thermojax.methods.common.trained import build_method_from_model
from thermojax.models.generators.gnr import STYLES
from thermojax.models.weights.store import load_model
from thermojax.pipelines.runs.evaluate import load_examples, open_dataset
from thermojax.training import sharding

NOSE = 30


def measure_pose(faces):
    """The nose's place between the eyes, the eyes' tilt, and their distance."""
    left, right = np.array([compute_eye_centers(points) @ (1, 1j) for points in faces]).T
    yaw = ((faces[:, NOSE] @ (1, 1j) - left) / (right - left)).real
    return yaw, np.angle(right - left), np.abs(right - left)


def main(run, landmarks):
    model = load_model(run)
    network = thermojax.load_face_model(landmarks)
    method = build_method_from_model(model)
    test = open_dataset(
        model.settings, method.sampler.required_fields, model.split_version
    ).select_split("test")
    visible, thermal = load_examples(model, method, test).frames.values()
    crop = method.sampler.crop
    frames = [visible[n] for n in range(len(visible))]
    matrices = [crop.compute_matrix(frame.boxes[0], frame.image.shape) for frame in frames]
    ground_truth = np.array(
        [*map(geometry.transform_points, matrices, (frame.landmarks[0] for frame in frames))]
    )
    box = crop.size / 2 * (1 + np.array([-1, -1, 1, 1]) / crop.context)

    def locate_landmarks(image):
        thermal = thermojax.Thermal(model.encoding.decode(image[..., 0]), model.encoding.unit)
        return network.locate(thermal, [{"box": box}])[0]["landmarks"]

    styles = np.random.default_rng(0).standard_normal((len(frames), STYLES), np.float32)
    batch = {"visible": np.stack([cut_portrait(frame, crop) for frame in frames]), "style": styles}
    made = sharding.create_predictor(method, model.weights, sharding.create_single_mesh())(batch)
    real = [cut_portrait(thermal[n], crop) for n in range(len(thermal))]
    *angles, eyes = measure_pose(ground_truth)

    def compute_error(points):
        return round(np.mean(np.linalg.norm(points - ground_truth, axis=-1).mean(1) / eyes), 3)

    print(json.dumps({"of": "the mean shape", "error": compute_error(ground_truth.mean(0))}))
    for name, images in (("real", real), ("translated", made)):
        points = np.array([locate_landmarks(image) for image in images])
        pairs = zip(measure_pose(points)[:2], angles, strict=True)
        r = [round(np.corrcoef(pair)[0, 1], 2) for pair in pairs]
        print(
            json.dumps({"of": name, "error": compute_error(points), "yaw_and_roll_correlation": r})
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
