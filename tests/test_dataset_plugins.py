"""TFDS builders from the entry-point group `thermojax.datasets`."""

import importlib
import os
import subprocess
import sys
import uuid

import pytest

import thermojax
from thermojax.data.dataset import Dataset
from thermojax.data.sources.source import list_public_names, load_builder, parse_sources
from thermojax.errors import UserError

PLUGIN_SOURCE = '''
import dataclasses
import functools

import numpy as np

from thermojax.data.sources.entries import Entry
from thermojax.data.sources.public import Config, PublicBuilder
from thermojax.imaging.thermal import Thermal
from thermojax.records import Record


class Ramps(PublicBuilder):
    """Horizontal temperature ramps."""

    name = __name__
    BUILDER_CONFIGS = (Config("celsius", measured=True), Config("display"), Config("visible"))
    min_celsius = 20

    @classmethod
    def render_record(cls, labels, index, config):
        values = np.tile(np.arange(8, dtype=np.float32), (8, 1)) + cls.min_celsius + index
        thermal = None if config == "visible" else Thermal(values, "celsius")
        visible = np.full((8, 8, 3), index, np.uint8)
        return dataclasses.replace(labels, visible=visible, thermal=thermal)

    @classmethod
    def list_entries(cls, tree, config):
        records = [Record(f"ramp{index}", subjects=(f"s{index}",)) for index in range(10)]
        return [
            Entry(labels, render=functools.partial(cls.render_record, labels, index, config))
            for index, labels in enumerate(records)
        ]
'''


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """A function that puts a distribution on sys.path and returns the name of its module."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("THERMOJAX_CACHE", str(tmp_path / "cache"))

    def install_distribution(name="ramps", source=PLUGIN_SOURCE):
        # TFDS's registry is global and rejects a repeated name.
        module_name = f"plugin_{uuid.uuid4().hex}"
        (tmp_path / f"{module_name}.py").write_text(source)
        dist_info = tmp_path / f"{module_name}-1.0.dist-info"
        dist_info.mkdir()
        (dist_info / "METADATA").write_text(f"Name: {module_name}\nVersion: 1.0\n")
        (dist_info / "entry_points.txt").write_text(
            f"[thermojax.datasets]\n{name} = {module_name}:Ramps\n"
        )
        importlib.invalidate_caches()
        return module_name

    return install_distribution


def test_plugin_name_is_a_source_with_configs_and_options(install_plugin):
    install_plugin()
    dataset = Dataset.open("ramps", required_fields=("visible", "thermal"))
    assert len(dataset.references) == 10
    assert {reference.split for reference in dataset.references} == {"train", "val", "test"}
    assert dataset.sensors == ["ramps"]
    encoding = dataset.compute_encoding()
    assert encoding.unit == "celsius"
    assert 20 <= encoding.low < encoding.high <= 36

    capped = Dataset.open("ramps/display:cap=2")
    assert capped.compute_encoding().unit == "display"
    assert len(capped.select_split("train")) == 2
    record = Dataset.open("ramps/visible").references[0].read()
    assert record.thermal is None
    assert record.visible.shape == (8, 8, 3)

    assert thermojax.check_source("ramps")
    with pytest.raises(UserError, match="Did you mean display"):
        Dataset.open("ramps/dispaly")
    with pytest.raises(UserError, match="Did you mean ramps"):
        parse_sources("rampz")


def test_builder_version_invalidates_rendered_records(install_plugin):
    install_plugin()
    original_digest = Dataset.open("ramps").compute_digest()
    builder = load_builder("ramps")
    builder.min_celsius = 30
    assert Dataset.open("ramps").compute_digest() == original_digest
    builder.VERSION = "1.1.0"
    assert Dataset.open("ramps").compute_digest() != original_digest


def test_tfds_prepares_plugin_without_manual_dir(install_plugin, tmp_path):
    import tensorflow_datasets as tfds

    install_plugin()
    builder = load_builder("ramps")(data_dir=tmp_path / "tfds", file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    assert sum(map(len, builder.as_data_source().values())) == 10


def test_listing_names_imports_neither_tfds_nor_plugins(install_plugin, tmp_path):
    module_name = install_plugin()
    script = (
        "import sys\n"
        "from thermojax.data.sources.source import list_public_names, parse_sources\n"
        "assert {'ramps', 'llvip'} <= set(list_public_names())\n"
        "assert parse_sources('ramps/display')[0].is_public\n"
        f"assert not {{'tensorflow_datasets', {module_name!r}}} & set(sys.modules)\n"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["llvip"], "'llvip'.*duplicates the name of a built-in dataset"),
        (["phantom"], "'phantom'.*duplicates the name of a built-in dataset"),
        (["ramps", "ramps"], "'ramps'.*duplicates the name of plugin_"),
        (["ramps/large"], "may contain only letters"),
    ],
)
def test_invalid_entry_point_names_are_rejected(install_plugin, names, message):
    for name in names:
        install_plugin(name)
    with pytest.raises(UserError, match=message):
        list_public_names()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import absent_dependency", "Cannot import the dataset 'ramps'.*absent_dependency"),
        ("", "Cannot import the dataset 'ramps'.*AttributeError"),
        ("Ramps = 3", "not a subclass of .*PublicBuilder"),
        ("class Ramps: ...", "not a subclass of .*PublicBuilder"),
    ],
)
def test_invalid_entry_point_targets_are_rejected(install_plugin, source, message):
    install_plugin(source=source)
    with pytest.raises(UserError, match=message):
        Dataset.open("ramps")
