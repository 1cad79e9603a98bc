"""Scores detectors on their test people's faces, shrunk and blended into street scenes.

    python benchmarks/blended_faces.py FACES SCENES RUN [RUN ...]

FACES is a manifest source, SCENES a folder of thermal images that no run trained on, and each RUN
left out the people in its `data.test_subjects`. Each scene is used three times, with one to four
faces 24 to 120 px high and as many face-free patches of the same frames, blended in the same way.
"""

import json
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

import thermojax
from thermojax.data.sources.source import parse_sources
from thermojax.imaging import boxes
from thermojax.models.weights.store import load_model

MARGIN = 0.2


def find_background_region(frame, face, random):
    """A region with the face's shape, as large as will fit beside or below it."""
    for shrink in np.linspace(0.9, 0.1, 200):
        size = boxes.compute_sizes(face) * shrink * (1 + 2 * MARGIN)
        center = random.uniform(size / 2, np.maximum(size / 2, frame.shape[::-1] - size / 2))
        if not boxes.compute_areas(
            boxes.compute_intersection(boxes.create_centered(center, size), face)
        ):
            break
    return boxes.create_centered(center, boxes.compute_sizes(face) * shrink)


def blend(scene, frame, region, taken, random):
    """Pastes the region with a soft margin somewhere free, and returns where; None if crowded."""
    size = boxes.compute_sizes(region) / boxes.compute_sizes(region).max() * random.uniform(24, 120)
    padded = np.rint(size * (1 + 2 * MARGIN)).astype(int)
    source = np.rint(boxes.compute_sizes(region) * (1 + 2 * MARGIN)).astype(int)
    patch = cv2.getRectSubPix(frame, tuple(source), tuple(boxes.compute_centers(region)))
    patch = cv2.resize(patch, tuple(padded), interpolation=cv2.INTER_AREA)
    ramps = (np.minimum(np.arange(n), np.arange(n)[::-1]) / n for n in padded[::-1])
    alpha = np.outer(*((ramp * (1 + 2 * MARGIN) / MARGIN).clip(max=1) for ramp in ramps))
    for _ in range(50):
        corner = random.integers(scene.shape[::-1] - padded)
        x0, y0, x1, y1 = region_box = np.concatenate([corner, corner + padded])
        if not any(
            boxes.compute_areas(boxes.compute_intersection(region_box, other)) for other in taken
        ):
            taken.append(region_box)
            scene[y0:y1, x0:x1] += alpha * (patch - scene[y0:y1, x0:x1])
            return boxes.create_centered(boxes.compute_centers(region_box), size)
    return None


def write_scenes(directory, records, scenes):
    random = np.random.default_rng(0)
    lines = ["thermal,x0,y0,x1,y1"]
    for number, path in enumerate(sorted(Path(scenes).iterdir()) * 3):
        scene = thermojax.read_thermal(path).values.copy()
        taken = []
        found = []
        for index in random.integers(len(records), size=random.integers(1, 5)):
            frame = records[index].thermal.values
            face = np.array(records[index].faces[0].thermal.box)
            found.append(blend(scene, frame, face, taken, random))
            blend(scene, frame, find_background_region(frame, face, random), taken, random)
        cv2.imwrite(f"{directory}/{number}.png", np.rint(scene).astype(np.uint8))
        lines += [f"{number}.png," + ",".join(map(str, box)) for box in found if box is not None]
    Path(directory, "manifest.csv").write_text("\n".join(lines) + "\n")


def main(faces, scenes, *runs):
    listing = parse_sources(faces)[0].create_listing()
    for run in runs:
        people = set(load_model(run).settings["data.test_subjects"].split(","))
        entries = [entry for entry in listing.entries if people & set(entry.labels.subjects)]
        with tempfile.TemporaryDirectory() as directory:
            write_scenes(directory, [entry.load(listing.options) for entry in entries], scenes)
            metrics = thermojax.evaluate(run, directory)
            thermojax.forget_source(directory)
        shown = ("ap50", "ap30", "box_precision", "box_recall", "faces", "ms_per_image")
        print(json.dumps({"run": run} | {key: round(metrics[f"test/{key}"], 4) for key in shown}))


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
