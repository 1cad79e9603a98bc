"""Thermal face imaging in JAX. Each command is one of these functions; see docs/python.md.

>>> import thermojax
>>> thermojax.load_config("favtgan:paper").data.size
256
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# Each library reads its variable when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Imported on first use, so that reading a file does not import JAX.
_EXPORT_MODULES = {
    "UserError": "errors",
    "ReadOptions": "imaging.formats.read_options",
    "read_picture": "imaging.images",
    "read_thermal": "imaging.formats.thermal_files",
    "describe_thermal": "pipelines.datasets.read_file",
    "check_source": "pipelines.datasets.check_data",
    "prepare_source": "pipelines.datasets.prepare_data",
    "forget_source": "pipelines.datasets.prepare_data",
    "forget_all_sources": "pipelines.datasets.prepare_data",
    "list_packaged_sources": "pipelines.datasets.prepare_data",
    "register_source": "pipelines.datasets.register_data",
    "write_phantom": "pipelines.datasets.phantom_files",
    "load_config": "pipelines.settings",
    "Cluster": "training.cluster",
    "train": "pipelines.runs.train",
    "sweep": "pipelines.sweeps.sweep",
    "estimate_sweep": "pipelines.sweeps.sweep",
    "evaluate": "pipelines.runs.evaluate",
    "translate": "pipelines.inference.translate",
    "export": "pipelines.exporting.export",
    "detect": "pipelines.inference.faces",
    "classify": "pipelines.inference.faces",
    "load_face_model": "pipelines.inference.faces",
    "enroll": "pipelines.inference.recognition",
    "identify": "pipelines.inference.recognition",
    "import_weights": "pipelines.runs.import_weights",
    "Thermal": "imaging.thermal",
    "open_stream": "screening.streams.cameras",
    "Stream": "screening.streams.pairs",
    "Pair": "screening.streams.pairs",
    "Blackbody": "screening.calibration",
    "Screener": "screening.screener",
    "record": "pipelines.screening.screen",
    "calibrate_rig": "pipelines.screening.screen",
    "calibrate_readings": "pipelines.screening.screen",
    "screen": "pipelines.screening.screen",
    "screen_demo": "pipelines.screening.demo",
    "serve": "pipelines.screening.serving",
    "stream_to": "pipelines.screening.serving",
    "align_source": "pipelines.inference.photographs",
    "restore": "pipelines.inference.photographs",
    "generate": "pipelines.generation.generating",
    "project": "pipelines.generation.generating",
    "load_generator": "pipelines.generation.generating",
    "load_editor": "pipelines.generation.editing",
    "edit": "pipelines.generation.editing",
    "synthesize": "pipelines.generation.synthesize",
    "align_face": "imaging.landmarks",
    "load_translator": "pipelines.inference.translate",
}

if TYPE_CHECKING:
    # The same names as `_EXPORT_MODULES`. The `as` form marks each as re-exported.
    from thermojax.errors import UserError as UserError
    from thermojax.imaging.formats.read_options import ReadOptions as ReadOptions
    from thermojax.imaging.formats.thermal_files import read_thermal as read_thermal
    from thermojax.imaging.images import read_picture as read_picture
    from thermojax.imaging.landmarks import align_face as align_face
    from thermojax.imaging.thermal import Thermal as Thermal
    from thermojax.pipelines.datasets.check_data import check_source as check_source
    from thermojax.pipelines.datasets.phantom_files import write_phantom as write_phantom
    from thermojax.pipelines.datasets.prepare_data import forget_all_sources as forget_all_sources
    from thermojax.pipelines.datasets.prepare_data import forget_source as forget_source
    from thermojax.pipelines.datasets.prepare_data import (
        list_packaged_sources as list_packaged_sources,
    )
    from thermojax.pipelines.datasets.prepare_data import prepare_source as prepare_source
    from thermojax.pipelines.datasets.read_file import describe_thermal as describe_thermal
    from thermojax.pipelines.datasets.register_data import register_source as register_source
    from thermojax.pipelines.exporting.export import export as export
    from thermojax.pipelines.generation.editing import edit as edit
    from thermojax.pipelines.generation.editing import load_editor as load_editor
    from thermojax.pipelines.generation.generating import generate as generate
    from thermojax.pipelines.generation.generating import load_generator as load_generator
    from thermojax.pipelines.generation.generating import project as project
    from thermojax.pipelines.generation.synthesize import synthesize as synthesize
    from thermojax.pipelines.inference.faces import classify as classify
    from thermojax.pipelines.inference.faces import detect as detect
    from thermojax.pipelines.inference.faces import load_face_model as load_face_model
    from thermojax.pipelines.inference.photographs import align_source as align_source
    from thermojax.pipelines.inference.photographs import restore as restore
    from thermojax.pipelines.inference.recognition import enroll as enroll
    from thermojax.pipelines.inference.recognition import identify as identify
    from thermojax.pipelines.inference.translate import load_translator as load_translator
    from thermojax.pipelines.inference.translate import translate as translate
    from thermojax.pipelines.runs.evaluate import evaluate as evaluate
    from thermojax.pipelines.runs.import_weights import import_weights as import_weights
    from thermojax.pipelines.runs.train import train as train
    from thermojax.pipelines.screening.demo import screen_demo as screen_demo
    from thermojax.pipelines.screening.screen import calibrate_readings as calibrate_readings
    from thermojax.pipelines.screening.screen import calibrate_rig as calibrate_rig
    from thermojax.pipelines.screening.screen import record as record
    from thermojax.pipelines.screening.screen import screen as screen
    from thermojax.pipelines.screening.serving import serve as serve
    from thermojax.pipelines.screening.serving import stream_to as stream_to
    from thermojax.pipelines.settings import load_config as load_config
    from thermojax.pipelines.sweeps.sweep import estimate_sweep as estimate_sweep
    from thermojax.pipelines.sweeps.sweep import sweep as sweep
    from thermojax.screening.calibration import Blackbody as Blackbody
    from thermojax.screening.screener import Screener as Screener
    from thermojax.screening.streams.cameras import open_stream as open_stream
    from thermojax.screening.streams.pairs import Pair as Pair
    from thermojax.screening.streams.pairs import Stream as Stream
    from thermojax.training.cluster import Cluster as Cluster
else:
    # Hidden from type checkers, so that they report a misspelled name.
    __all__ = list(_EXPORT_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _EXPORT_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, *(name for name in globals() if name.startswith("__"))]
