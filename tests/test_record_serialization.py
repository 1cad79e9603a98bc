"""The stored keys of records, which are inputs of the fingerprint and the dataset digest."""

import dataclasses
import json

import numpy as np

from thermojax.data.sources.entries import (
    METADATA_KEYS,
    RecordMetadata,
    parse_metadata,
    serialize_metadata,
    summarize_record,
)
from thermojax.imaging.thermal import Thermal
from thermojax.records import (
    Face,
    FaceAnnotation,
    Record,
    parse_faces,
    serialize_faces,
    serialize_labels,
)

FACE = Face(
    "ada",
    "smile",
    1.5,
    -0.25,
    visible=FaceAnnotation.create((1, 2, 3, 4)),
    thermal=FaceAnnotation.create(None, (5, 6)),
)
LABELS = Record("a/1", sensor="sharp", session="first", subjects=("ada",), faces=(FACE,))


def test_faces_serialize_to_the_stored_text_and_back():
    expected = (
        '[{"subject": "ada", "attribute": "smile", "distance_m": 1.5, "offset_m": -0.25, '
        '"visible": {"box": [1.0, 2.0, 3.0, 4.0], "landmarks": []}, '
        '"thermal": {"box": null, "landmarks": [[5.0, 6.0]]}}]'
    )
    assert serialize_faces((FACE,)) == expected
    assert parse_faces(expected) == (FACE,)


def test_labels_serialize_to_the_fingerprint_input():
    assert json.dumps(serialize_labels(LABELS)) == (
        '{"name": "a/1", "visible": null, "thermal": null, "source": "", "sensor": "sharp", '
        '"session": "first", "subjects": ["ada"], "faces": [["ada", "smile", 1.5, -0.25, '
        "[[1.0, 2.0, 3.0, 4.0], []], [null, [[5.0, 6.0]]]]]}"
    )


def test_metadata_keys_are_stable_and_cover_every_field():
    assert " ".join(METADATA_KEYS) == (
        "name split subjects sensor pixels labels landmarks visible_shape thermal_shape unit low "
        "high generated simulated attributes marked session sequence inlier_range"
    )
    assert len(METADATA_KEYS) == len(RecordMetadata._fields)


def test_metadata_survives_a_json_round_trip():
    values = np.arange(20, 32, dtype=np.float32).reshape(3, 4)
    record = dataclasses.replace(LABELS, thermal=Thermal(values, "celsius", simulated=True))
    metadata = summarize_record(record, "val")._replace(sequence="a")
    assert parse_metadata(json.loads(json.dumps(serialize_metadata(metadata)))) == metadata
