"""Small face networks, trained and used as a user would."""

import csv
import shutil

import numpy as np
import pytest
from tiny import SMALL, create_small_config, run_command, run_command_without_jax

import thermojax
from thermojax.imaging import boxes
from thermojax.imaging.formats.thermal_files import write_thermal
from thermojax.imaging.thermal import Thermal
from thermojax.models.weights.store import load_model
from thermojax.storage import resolve_path


def read_manifest_rows(source):
    return list(csv.DictReader((source / "manifest.csv").open(encoding="utf-8-sig")))


def parse_box(row):
    return np.array([row[key] for key in ("x0", "y0", "x1", "y1")], float)


def test_each_network_beats_its_baseline_on_unseen_people(trained):
    detector, landmarks, classifier = (trained(name)[1] for name in list(SMALL)[:3])
    assert detector["test/ap50"] > 0.9 > 0.5 > detector["test/baseline/fixed_box/ap50"]
    errors = (landmarks[f"test/{x}landmark_error"] for x in ("", "baseline/mean_shape/"))
    assert next(errors) < 0.75 * next(errors)
    assert classifier["test/accuracy"] > 1.5 * classifier["test/baseline/commonest/accuracy"]
    assert sum(sum(row[1:]) for row in classifier["test/confusion"][1:]) == classifier["test/faces"]
    assert "Confusion" in (trained("classifier")[0] / "report.html").read_text()
    assert thermojax.evaluate(trained("detector")[0])["test/ap"] == detector["test/ap"]


def test_detect_finds_a_face_or_none_and_reports_invalid_files(trained, people, tmp_path):
    row = read_manifest_rows(people)[0]
    directory = tmp_path / "in"
    write_thermal(resolve_path(directory / "empty"), Thermal(np.full((50, 70), 22, "f"), "celsius"))
    shutil.copy(people / row["thermal"], directory / "face.tiff")
    shutil.copy(people / row["thermal"], directory / "kept.faces.png")
    write_thermal(resolve_path(directory / "grey"), Thermal(np.eye(9, dtype="f"), "display"))
    runs = trained("detector")[0], f"--landmarks={trained('landmarks')[0]}"
    outcome = run_command("detect", *runs, directory, f"--out={tmp_path / 'out'}")
    empty, with_face, rejected = outcome.results
    assert outcome.code == 1 and "trained on °C" in rejected["error"] and empty["faces"] == []
    (face,) = with_face["faces"]
    assert boxes.compute_iou(np.array(face["box"]), parse_box(row)) > 0.5 and with_face["simulated"]
    ground_truth = np.array(row["landmarks"].split(), float).reshape(68, 2)
    assert np.abs(face["landmarks"] - ground_truth).mean() < 2 and len(face["confidence"]) == 68
    assert (thermojax.read_picture(with_face["output"]) == (60, 255, 90)).all(-1).any()


def test_exported_models_predict_the_same_faces(trained, people, tmp_path):
    runs = [trained(name)[0] for name in list(SMALL)[:3]]
    files = [thermojax.export(run, tmp_path / f"{run.name}.onnx")["file"] for run in runs]
    image = [people / read_manifest_rows(people)[4]["thermal"]]

    def predict_faces(detector, landmarks, classifier):
        (located,) = thermojax.detect(detector, image, landmarks)
        (classified,) = thermojax.classify(classifier, image, detector)
        (without_detector,) = thermojax.classify(classifier, image)
        return located["faces"][0], classified["faces"][0], without_detector["faces"][0]

    (without_jax,) = run_command_without_jax("detect", files[0], *image, f"--landmarks={files[1]}")
    assert without_jax["faces"] == [predict_faces(*files)[0]]
    for exported, original in zip(predict_faces(*files), predict_faces(*runs), strict=True):
        assert exported.pop("attribute", None) == original.pop("attribute", None)
        for key, value in original.items():
            np.testing.assert_allclose(exported[key], value, atol=0.11 if np.ndim(value) else 2e-3)


def test_model_is_rejected_for_another_task(trained, run, people, tmp_path):
    detector = trained("detector")[0]
    image = people / "thermal"
    for arguments, reason in {
        ("classify", detector, image): "for detect, not for classify",
        ("detect", run, image): "for translate, not for detect",
        ("translate", detector, image, f"--out={tmp_path}"): "for detect, not for translate",
        ("eval", detector, "--perceptual"): "makes none",
    }.items():
        outcome = run_command(*arguments)
        assert outcome.code == 2 and reason in outcome.log


@pytest.mark.parametrize(
    ("name", "reason"),
    [("detector", "marks no face"), ("landmarks", "no landmarks"), ("anunet", "no attributes")],
)
def test_data_without_required_labels_is_rejected(people, tmp_path, name, reason):
    lines = [
        f"{people / row['thermal']},{row['subject']}" for row in read_manifest_rows(people)[:24]
    ]
    (tmp_path / "manifest.csv").write_text("\n".join(["thermal,subject", *lines, ""]))
    with pytest.raises(thermojax.UserError, match=reason):
        thermojax.train(create_small_config(name, tmp_path), tmp_path / "run")


def test_anunet_saves_every_stage_and_resumes_without_searching_again(trained, people, tmp_path):
    run, metrics = trained("anunet")
    assert metrics["test/ap30"] > 0.7 and metrics["test/ap50"] > 0.6
    assert 0 < metrics["selection/components"] < metrics["pca/components"]
    assert metrics["pca/noise_variance"] > 0 and metrics["tuning/learning_rate"] != 3e-3
    assert thermojax.evaluate(run / "model")["test/log_loss"] == metrics["test/log_loss"]
    rows = read_manifest_rows(people)[:60]
    results = thermojax.classify(run, [people / row["thermal"] for row in rows])
    scores, ious = np.transpose(
        [
            (face["score"], boxes.compute_iou(np.array(face["box"]), parse_box(row)))
            for result, row in zip(results, rows, strict=True)
            for face in result["faces"][:1]
        ]
    )
    assert np.sum(ious > 0.5) >= 0.7 * len(rows) and np.mean(ious > 0.3) > 0.85
    assert ious[scores > 0.7].min() > 0.5

    copy = shutil.copytree(run, tmp_path / "copy")
    before = (copy / "stages.json").stat().st_mtime_ns
    extended = thermojax.train(create_small_config("anunet", people, "train.steps=502"), copy)
    assert extended["train/steps"] == 502 and extended["tuning/cost"] == metrics["tuning/cost"]
    assert (copy / "stages.json").stat().st_mtime_ns == before


def test_anunet_without_lenet_classifies_the_whole_frame(people, tmp_path):
    overrides = "lenet=False", "tuning.search=none", "pca.components=0", "train.steps=20"
    run = tmp_path / "run"
    metrics = thermojax.train(create_small_config("anunet", people, *overrides), run)
    assert "test/ap30" not in metrics and metrics["test/faces"] == metrics["test/images"]
    assert list(load_model(run).weights) == ["crop"]
    image = people / read_manifest_rows(people)[0]["thermal"]
    model = thermojax.load_face_model(run)
    (face,) = model.classify(thermojax.read_thermal(image))
    assert face["box"] == [0, 0, 64, 64] and face["attribute"] in model.classes
    # The network's input is the whole frame, whatever the box.
    assert model.crop.context == 0
    outcome = run_command("detect", run, image)
    assert outcome.code == 2 and "for classify, not for detect" in outcome.log


def test_leave_one_subject_out_sweep_pools_its_metrics(tmp_path):
    thermojax.write_phantom(tmp_path / "few", people=3, size=64)
    settings = create_small_config("classifier", tmp_path / "few", "train.steps=20")
    results = thermojax.sweep(settings, tmp_path / "sweep", axes=["data.test_subjects=each"])
    assert [r["run"] for r in results] == [f"classifier-p000{n}-seed0" for n in range(3)]
    assert all(r["test/faces"] == 6 and "so few subjects" in r["notes"] for r in results)
    pooled = np.mean([result["test/accuracy"] for result in results])
    assert f"<td>3</td><td>{pooled:.3f}</td>" in (tmp_path / "sweep" / "report.html").read_text()


def test_register_crops_to_aligned_faces(trained, people, tmp_path):
    rows = read_manifest_rows(people)[:4]
    thermojax.write_phantom(tmp_path / "annotated", people=1, images=4, size=64)
    assert (
        run_command(
            "data", "register", tmp_path / "annotated", "--crop=face", f"--out={tmp_path}/a"
        ).code
        == 0
    )
    for row in read_manifest_rows(tmp_path / "a"):
        thermal = thermojax.read_thermal(tmp_path / "a" / row["thermal"])
        points = np.array(row["landmarks"].split(), float).reshape(68, 2) / len(thermal.values)
        np.testing.assert_allclose(points[42:48].mean(0), (0.64, 0.42), atol=1e-3)
        assert thermal.unit == "celsius" and row["attribute"] and row["subject"] == "p0000"

    lines = [f"{people / row['visible']},{people / row['thermal']}" for row in rows]
    (tmp_path / "unannotated.csv").write_text("\n".join(["visible,thermal", *lines, ""]))
    arguments = "data", "register", tmp_path / "unannotated.csv", "--crop=face", "--rig"
    assert "needs boxes or a --detector" in run_command(*arguments, f"--out={tmp_path}/b").log
    runs = (f"--{name}={trained(name)[0]}" for name in ("detector", "landmarks"))
    assert run_command(*arguments, *runs, f"--out={tmp_path}/c").code == 0
    for detected_row, row in zip(
        read_manifest_rows(tmp_path / "c"), read_manifest_rows(tmp_path / "a"), strict=True
    ):
        a, b = (
            thermojax.read_thermal(tmp_path / d / r["thermal"])
            for d, r in (("c", detected_row), ("a", row))
        )
        assert abs(a.values.mean() - b.values.mean()) < 1.5 and not detected_row.get("landmarks")
