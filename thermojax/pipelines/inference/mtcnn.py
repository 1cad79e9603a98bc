"""MTCNN as a `FaceModel`, loaded from a directory with its three weight files."""

import dataclasses
import functools

import jax
import numpy as np

from thermojax import storage
from thermojax.imaging.thermal import Encoding
from thermojax.layers.platforms import jit_precisely
from thermojax.methods.contract import map_in_batches
from thermojax.models.mtcnn import STAGES, Stage
from thermojax.models.weights.pretrained import Checkpoint, convert_torch_weights
from thermojax.runtime.cascade import run_cascade
from thermojax.runtime.face_model import Face, FaceModel, InputImage, round_values
from thermojax.runtime.scanning import Arrays, Crop, Predict
from thermojax.training import backend


def _load_stage(directory: storage.Path, stage_name: str) -> Predict:
    network = Stage(stage_name)
    side = STAGES[stage_name][0]
    shapes = jax.eval_shape(
        network.init, jax.random.key(0), np.zeros((1, side, side, 3), np.float32)
    )
    weights = jax.device_put(
        convert_torch_weights(shapes, Checkpoint.read(directory / f"{stage_name}.pt"))
    )
    apply = functools.partial(jit_precisely(network.apply), weights)

    def predict_batch(batch: Arrays) -> Arrays:
        return apply(batch["image"], batch.get("filled"))

    return lambda batch: map_in_batches(
        predict_batch, batch, {"pnet": 1, "rnet": 32, "onet": 8}[stage_name]
    )


@dataclasses.dataclass(frozen=True)
class Mtcnn(FaceModel):
    """A detector whose faces also have five `landmarks`."""

    stages: dict[str, Predict] = dataclasses.field(default_factory=dict)

    def _detect_faces(self, image: InputImage, origin: str, smallest_px: float = 0) -> list[Face]:
        detections = run_cascade(self.stages, np.asarray(image), smallest_px)
        return [
            {
                "box": round_values(box, 1),
                "score": round_values(score, 4),
                "landmarks": round_values(points, 2),
            }
            for box, score, points in zip(*detections, strict=True)
        ]


def load_mtcnn(directory: storage.Path) -> Mtcnn:
    backend.start_backend()
    stages = {stage_name: _load_stage(directory, stage_name) for stage_name in STAGES}
    return Mtcnn(
        predict=stages["onet"],
        tasks=["detect"],
        view="visible",
        encoding=Encoding("display"),
        size=48,
        crop=Crop(48, 0),
        classes=(),
        default_box=None,
        simulated=False,
        prepare=np.asarray,
        stages=stages,
    )
