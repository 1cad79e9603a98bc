"""Judges edits and a synthetic database by classifiers that took no part in making them.

    python benchmarks/synthesis_quality.py STYLECLIP VISIBLE_JUDGE [DATABASE THERMAL_JUDGE]

The classifiers have another architecture than the stages', and were trained on other people.
Identity is by the editor's own embedding, among the 50 unedited faces.
"""

import collections
import csv
import json
import pathlib
import sys

import numpy as np

import thermojax
from thermojax.methods.common.editing import parse_prompts
from thermojax.methods.common.trained import AuxiliaryModel
from thermojax.pipelines.generation.editing import METHODS

SEEDS = range(7000, 7050)


def classify_crops(classifier, crops):
    return np.array(classifier.model.classes)[classifier(crop=crops)["probabilities"].argmax(1)]


def score_edits(run, judge):
    for method in METHODS:
        edit = thermojax.load_editor(run, method)
        editor = edit.editor
        shown = {}
        kept = {}
        codes = editor.sample(SEEDS)
        before = editor.synthesize_images(codes).clip(-1, 1)
        people = editor.identity(crop=before)["embedding"]
        for attribute, prompt in parse_prompts(edit.mapper.model.settings["prompts"]).items():
            after = edit(codes, prompt).clip(-1, 1)
            nearest = (editor.identity(crop=after)["embedding"] @ people.T).argmax(1)
            shown[attribute] = np.mean(classify_crops(judge, after) == attribute)
            kept[attribute] = np.mean(nearest == range(len(codes)))
        yield {"method": method, "shows_attribute": shown, "nearest_to_source": kept}
    yield {"unedited": collections.Counter(classify_crops(judge, before).tolist())}


def score_labels(directory, judge):
    agreed = collections.defaultdict(list)
    for row in csv.DictReader((directory / "manifest.csv").open()):
        if row["attribute"]:
            values = judge.model.encoding.encode(
                thermojax.read_thermal(directory / row["thermal"]).values
            )
            agreed[row["attribute"]].append(
                classify_crops(judge, values[None, ..., None])[0] == row["attribute"]
            )
    each = {name: (len(hits), round(np.mean(hits), 3)) for name, hits in agreed.items()}
    return {"agreement": np.concatenate(list(agreed.values())).mean(), "images_and_agreement": each}


def main(run, visible, database=None, thermal=None):
    for result in score_edits(run, AuxiliaryModel("judge", visible, "classify", "visible")):
        print(json.dumps(result), flush=True)
    if database:
        print(
            json.dumps(
                score_labels(
                    pathlib.Path(database), AuxiliaryModel("judge", thermal, "classify", "thermal")
                )
            )
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
