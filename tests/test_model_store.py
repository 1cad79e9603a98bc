"""The keys of a stored model."""

import json

import numpy as np
import pytest

from thermojax.errors import UserError
from thermojax.imaging.thermal import Encoding
from thermojax.models.weights.store import Model, load_model, parse_model, serialize_model
from thermojax.storage import resolve_path

METADATA = {
    "format_version": 1,
    "settings": {"method": "classifier"},
    "encoding": {"unit": "celsius", "low": 20.0, "high": 40.0},
    "sensors": ["lepton"],
    "simulated": True,
    "step": 7,
    "seen": ["record"],
    "classes": ["smile"],
    "points": 5,
    "seen_keys": ["subject"],
    "split_version": 2,
}
TENSORS = {
    "weights/params/Conv_0/kernel": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "baseline/box": np.ones(4),
    "fitted/mean": np.zeros(2),
}


def test_a_model_is_saved_under_its_documented_keys_and_loads(tmp_path):
    model = Model(
        {"method": "classifier"},
        Encoding("celsius", 20.0, 40.0),
        ["lepton"],
        True,
        7,
        {"params": {"Conv_0": {"kernel": TENSORS["weights/params/Conv_0/kernel"]}}},
        {"box": np.ones(4)},
        ["record"],
        ["smile"],
        5,
        {"mean": np.zeros(2)},
        ["subject"],
        2,
    )
    model.save(resolve_path(tmp_path))
    assert json.loads((tmp_path / "model.json").read_text()) == METADATA
    np.testing.assert_equal(serialize_model(load_model(tmp_path)), (METADATA, TENSORS))


def test_early_files_have_defaults_for_optional_keys():
    metadata = {k: v for k, v in METADATA.items() if k not in ("seen_keys", "split_version")}
    model = parse_model(metadata, {"weights/kernel": np.ones(1)})
    assert (model.seen_keys, model.split_version, model.baseline, model.fitted) == ([], 1, {}, {})


@pytest.mark.parametrize("key", ["settings", "encoding", "seen", "points"])
def test_a_missing_key_is_named(tmp_path, key):
    parse_model(METADATA, TENSORS).save(resolve_path(tmp_path))
    metadata = {name: value for name, value in METADATA.items() if name != key}
    (tmp_path / "model.json").write_text(json.dumps(metadata))
    with pytest.raises(UserError, match=f"damaged: '{key}' is missing"):
        load_model(tmp_path)
