import numpy as np
import pytest
from sklearn import metrics as sk
from tiny import run_command

import thermojax
from thermojax.screening.fitting.readings import fit_readings
from thermojax.simulation.walks import draw_temperatures
from thermojax.stats import intervals

CORE, SKIN = np.round(draw_temperatures(np.arange(120) % 4 == 0, np.random.default_rng(0)), 2)
ROWS = ["id,Skin,Oral", *(f"{n},{s},{c}" for n, (s, c) in enumerate(zip(SKIN, CORE, strict=True)))]


def calibrate_rows(tmp_path, rows, encoding="utf-8"):
    (tmp_path / "study.csv").write_text("\r\n".join([*rows, ""]), encoding)
    return thermojax.calibrate_readings(tmp_path / "study.csv", "skin", "oral", sensitivity=0.9)


def test_metrics_agree_with_scikit_learn(tmp_path):
    metrics = calibrate_rows(tmp_path, ROWS)
    febrile = CORE >= 37.5
    assert metrics["auc"] == pytest.approx(sk.roc_auc_score(febrile, SKIN), abs=1e-4)
    false_positive_rates, true_positive_rates, thresholds = sk.roc_curve(
        febrile, SKIN, drop_intermediate=False
    )
    index = np.flatnonzero(thresholds == np.sort(SKIN[febrile])[2])[0]  # Rank (30 + 1) * (1 - 0.9).
    expected = (
        thresholds[index],
        true_positive_rates[index],
        1 - false_positive_rates[index],
        np.mean(CORE - SKIN),
    )
    for name, value in zip(
        ("threshold_celsius", "sensitivity", "specificity", "offset_celsius"), expected, strict=True
    ):
        assert metrics[name] == pytest.approx(value, abs=1e-4)
        assert metrics[f"{name}_low"] <= metrics[name] <= metrics[f"{name}_high"]


def test_spreadsheet_export_gives_the_same_metrics(tmp_path):
    exported_rows = [row.upper().replace(",", ";").replace(".", ",") + ";" for row in ROWS]
    exported_rows = [
        "Étude;;;",
        ";;;",
        *exported_rows[:9],
        "",
        "99;;37,0;",
        exported_rows[0],
        *exported_rows[9:],
    ]
    assert calibrate_rows(tmp_path, exported_rows, "utf-16") == calibrate_rows(tmp_path, ROWS) | {
        "rows": 121
    }


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ([*ROWS, "60,96.1,98.6"], "line 122: skin is '96.1', not 25 to 45 °C"),
        ([*ROWS, "60,35,5,36,9"], "5 cells under 3 columns"),
        ([*ROWS, "Mean,35.8,37.1"], "is no person"),
        (["id,skim,oral", *ROWS[1:]], "Did you mean skim"),
        (ROWS[:9], "9 people with a fever"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, rows, reason):
    with pytest.raises(thermojax.UserError, match=reason):
        calibrate_rows(tmp_path, rows)


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("group", "expected"), [(1, (544, 533, 44, 0.9484, 1.379)), (2, (476, 470, 62, 0.9722, 1.232))]
)
def test_fda_study_gives_the_reference_metrics(real, group, expected):
    file = real / "fda-irt" / f"FLIR_group{group}.csv"
    (metrics,) = run_command(
        "calibrate", "readings", file, "--skin=canthiMax1", "--oral=aveOralM"
    ).results
    keys = "rows", "n", "febrile", "auc", "offset_celsius"
    assert [metrics[key] for key in keys] == pytest.approx(expected, abs=6e-4)


def test_study_too_small_for_its_sensitivity_is_rejected():
    core, skin = draw_temperatures(np.arange(50) < 18, np.random.default_rng(0))
    with pytest.raises(thermojax.UserError, match=r"needs 19 people with a fever.* 18 are"):
        fit_readings(skin, core, 37.5, 0.95)


@pytest.mark.parametrize("febrile_count", [19, 25, 45])
def test_threshold_reaches_its_sensitivity_on_other_people(febrile_count, monkeypatch):
    resample = intervals.compute_bootstrap_intervals
    monkeypatch.setattr(
        intervals, "compute_bootstrap_intervals", lambda statistic, n, _: resample(statistic, n, 1)
    )
    random = np.random.default_rng(1)
    _, other_skin = draw_temperatures(np.ones(20_000, bool), random)
    sensitivities = []
    for _ in range(300):
        core, skin = draw_temperatures(np.arange(80) < febrile_count, random)
        readings, _ = fit_readings(skin, core, 37.5, 0.95)
        sensitivities.append(np.mean(other_skin >= readings.threshold_celsius))
    assert np.mean(sensitivities) > 0.945


def test_cross_validated_sensitivity_leaves_each_person_out(tmp_path):
    febrile = SKIN[CORE >= 37.5]
    hits = [
        skin >= np.sort(np.delete(febrile, index))[2]  # Rank (29 + 1) * (1 - 0.9).
        for index, skin in enumerate(febrile)
    ]
    metrics = calibrate_rows(tmp_path, ROWS)
    assert metrics["cross_validated_sensitivity"] == pytest.approx(np.mean(hits), abs=1e-4)
    assert metrics["cross_validated_sensitivity"] < metrics["sensitivity"]
