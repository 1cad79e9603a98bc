"""A run's PSNR gain over other runs and over the mean image, with paired bootstrap intervals.

python benchmarks/paired_gain.py RUN [OTHER_RUN ...]
"""

import json
import sys

import numpy as np

from thermojax.methods.common.trained import build_method_from_model
from thermojax.models.weights.store import load_model
from thermojax.pipelines.runs.evaluate import load_examples, open_dataset
from thermojax.stats.intervals import compute_mean_interval
from thermojax.training import sharding


def score_each_image(model, test):
    method = build_method_from_model(model)
    predict = sharding.create_predictor(method, model.weights, sharding.create_data_mesh())
    return list(
        method.evaluator.score_each_image(
            predict, load_examples(model, method, test), model.baseline
        )
    )


def main(run, *others):
    model = load_model(run)
    test = open_dataset(model.settings, ("visible", "thermal"), model.split_version).select_split(
        "test"
    )
    scores = score_each_image(model, test)
    baselines = {"mean image": [image["baseline/mean/psnr"] for image in scores]}
    for other in others:
        baselines[other] = [image["psnr"] for image in score_each_image(load_model(other), test)]
    for name, theirs in baselines.items():
        gain = compute_mean_interval(np.subtract([image["psnr"] for image in scores], theirs))
        print(json.dumps({"over": name, "images": len(test), **gain._asdict()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
