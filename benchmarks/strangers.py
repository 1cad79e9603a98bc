"""Recognition among many simulated people, and the speed of a large gallery.

    python benchmarks/strangers.py MODEL.onnx

It enrols 200 people by two images, fits a 1% threshold on 2,000 strangers, and tries 2,000 others.
Faces are framed by their true landmarks.
"""

import json
import sys
import tempfile
import time

import numpy as np

import thermojax
from thermojax.gallery.store import Template, read_gallery, update_gallery
from thermojax.parallel import map_in_threads
from thermojax.simulation.portraits import render_portrait

SEED = 77
PAPER_IMAGES = 103_137


def measure_seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return round(time.perf_counter() - started, 4)


def main(file):
    model = thermojax.load_face_model(file, "embed")
    random = np.random.default_rng(0)

    def create_template(job):
        record = render_portrait(SEED, *job, 128)
        (face,) = model.embed(record.thermal, [record.faces[0].thermal._asdict()])
        return Template(record.name, *record.subjects * 2, face["embedding"])

    def create_templates(jobs):
        return list(map_in_threads(create_template, jobs))

    orders = [random.permutation(6).tolist() for _ in range(200)]
    enrolled, probes = (
        create_templates((p, i) for p, own in enumerate(orders) for i in own[part])
        for part in (slice(2), slice(2, 6))
    )
    fitted, others = (
        create_templates((p, p % 6) for p in range(start, start + 2000)) for start in (1000, 3000)
    )
    with tempfile.TemporaryDirectory() as directory:
        gallery, *_ = update_gallery(f"{directory}/small", model.digest, enrolled, fitted, {}, 0.01)
        answers = [(probe.name, gallery.identify(probe.embedding)) for probe in probes]
        result = {
            "rank1": np.mean([name == answer["nearest"] for name, answer in answers]),
            "known_accepted": np.mean([name == answer["subject"] for name, answer in answers]),
            "strangers_accepted": np.mean(
                [bool(gallery.identify(x.embedding)["subject"]) for x in others]
            ),
        }
        vectors = random.standard_normal((PAPER_IMAGES, len(probes[0].embedding)), np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        many = [
            Template(str(n), str(n // 31), str(n // 31), vector) for n, vector in enumerate(vectors)
        ]
        large = f"{directory}/large", model.digest
        result["seconds"] = {
            "store_103137": measure_seconds(update_gallery, *large, many, [], {}, None),
            "add_one": measure_seconds(update_gallery, *large, enrolled[:1], [], {}, None),
            "open": measure_seconds(read_gallery, *large),
            "identify_one": measure_seconds(read_gallery(*large).identify, vectors[0]),
        }
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
