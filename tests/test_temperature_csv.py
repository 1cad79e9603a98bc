import numpy as np
import pytest

from thermojax import ReadOptions, UserError, read_thermal

CELSIUS = np.random.default_rng(0).uniform(20, 37, (5, 6)).round(2)


def format_rows(values=CELSIUS, delimiter=",", cell_format="{:.3f}"):
    return [delimiter.join(map(cell_format.format, row)) for row in values]


def encode_fluke_csv():
    rows = [f'"{n},{row}"' for n, row in enumerate(format_rows(CELSIUS * 1.8 + 32), 1)]
    header = [
        "All temperatures in Fahrenheit.",
        "",
        r"C:\Users\kelvin\IR001.IS2",
        "",
        '",1,2,3,4,5,6"',
    ]
    return "\r\n".join(header + rows).encode("utf-16")


def encode_flir_tools_csv():
    rows = format_rows(delimiter=";")
    header = ["File: ;a.jpg", "Emissivity:;0,95", "Refl. temp.:;68 °F", "Unit: °C", ""]
    return "\n".join([*header, f"Frame 1;{rows[0]}", *(f";{row};" for row in rows[1:])]).encode(
        "cp1252"
    )


EXPORTS = {
    "clean": "\n".join(format_rows()).encode(),
    "decimal commas": "\r\n".join(format_rows(delimiter=";")).replace(".", ",").encode("utf-8-sig"),
    "quoted decimal commas": "\n".join(format_rows(cell_format='"{:.3f}"'))
    .replace(".", ",")
    .encode(),
    "tabs and empty rows": "\n\t\t\n".join(["", *format_rows(delimiter="\t"), ""]).encode(),
    "spaces": "\n".join(format_rows(delimiter="  ")).encode(),
    "title": "\n".join(["Forehead, 2 January 2026", ",,,", *format_rows()]).encode(),
    "kelvin": "\n".join(["TEMPERATURE [K]", *format_rows(CELSIUS + 273.15)]).encode(),
    "unit in cells": "\n".join(format_rows(CELSIUS * 1.8 + 32, cell_format="{:.3f} °F")).encode(),
    "fluke": encode_fluke_csv(),
    "flir tools": encode_flir_tools_csv(),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_csv_dialects_parse_identically(tmp_path, name):
    (tmp_path / "a.CSV").write_bytes(EXPORTS[name])
    thermal = read_thermal(tmp_path / "a.CSV")
    assert thermal.unit == "celsius"
    np.testing.assert_allclose(thermal.values, CELSIUS, atol=1e-3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n".join(format_rows())[:-15], "line 5: 4 values"),
        ("\n".join(format_rows(cell_format="{:.2f}")).replace(".", ","), "decimal sign"),
        ("\n".join(format_rows(CELSIUS * 1.8 + 32)), "states no unit"),
        ("\n".join(["Celsius or Fahrenheit", *format_rows()]), "names both"),
        ("20.5,21.5,22.5\n20.5,,22.5\n", "line 2: value 2"),
        ("name,age\n", "no grid"),
    ],
)
def test_ambiguous_file_errors_name_their_cause(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        read_thermal(tmp_path / "a.csv")


def test_stated_unit_may_not_contradict_the_file(tmp_path):
    (tmp_path / "a.csv").write_bytes(encode_fluke_csv())
    with pytest.raises(UserError, match="says that it holds fahrenheit"):
        read_thermal(tmp_path / "a.csv", ReadOptions(unit="celsius"))


@pytest.mark.parametrize(
    "title",
    [
        "All values °F, ambient 50",
        "Ambient 10 °C, all values °F",
        "10 °C ambient; unit: F",
        "Window scan, all values in Fahrenheit",
        "01/02/2026 temperatures (°F)",
        r"C:\kelvin\a.is2,°F",
    ],
)
def test_unit_is_found_beside_settings_and_paths(tmp_path, title):
    (tmp_path / "a.csv").write_text("\n".join([title, *format_rows(CELSIUS + 20)]), "utf-8")
    np.testing.assert_allclose(read_thermal(tmp_path / "a.csv").values, (CELSIUS - 12) / 1.8, 1e-5)


@pytest.mark.parametrize("title", ["Reflected temperature: 68 °F", "Background scan in F"])
def test_fahrenheit_setting_without_a_declared_unit_is_ambiguous(tmp_path, title):
    (tmp_path / "a.csv").write_text("\n".join([title, *format_rows()]), "utf-8")
    with pytest.raises(UserError, match="--unit=fahrenheit"):
        read_thermal(tmp_path / "a.csv")
    actual = read_thermal(tmp_path / "a.csv", ReadOptions(unit="celsius")).values
    np.testing.assert_allclose(actual, CELSIUS, 1e-5)


@pytest.mark.parametrize("encoding", ["gbk", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("unit_line", "values"),
    [
        ("測溫單位,攝氏", CELSIUS),
        ("測溫單位,華氏", CELSIUS * 1.8 + 32),
        ("测温单位,华氏度", CELSIUS * 1.8 + 32),
        ("单位:,℉", CELSIUS * 1.8 + 32),
        ("测温单位,开尔文", CELSIUS + 273.15),
    ],
)
def test_hikmicro_export_states_its_unit_in_chinese(tmp_path, encoding, unit_line, values):
    header = [r"檔案路徑:,E:\a.csv", unit_line, ",,反射溫度:,20.0", "座標 X/Y,0,1,2,3,4,5"]
    rows = [f"{index},{row}" for index, row in enumerate(format_rows(values))]
    (tmp_path / "a.csv").write_text("\n".join(header + rows), encoding)
    np.testing.assert_allclose(read_thermal(tmp_path / "a.csv").values, CELSIUS, atol=1e-3)


def test_labelled_frames_are_not_joined_into_one_image(tmp_path):
    rows = ["Frame 1", *format_rows(), "Frame 2", *format_rows()]
    (tmp_path / "a.csv").write_text("\n".join(rows))
    with pytest.raises(UserError, match="several frames"):
        read_thermal(tmp_path / "a.csv")
