import pytest

from thermojax import UserError
from thermojax.data.sources.manifests import create_manifest_rows, list_manifest, write_manifest
from thermojax.records import Face, FaceAnnotation, Record
from thermojax.storage import resolve_path

CLEAN = """\
visible,thermal,subject,split,x0,y0,x1,y1,distance_m
rgb/café 1.png,ir/1.png,ann,train,1.5,2,10,12.25,0.8
rgb/café 1.png,ir/1.png,bo,train,20,2,30,12,
rgb/2.png,ir/2.png,cy,test,,,,,
"""


@pytest.fixture
def read_manifest(tmp_path):
    for name in ("rgb/café 1.png", "rgb/2.png", "ir/1.png", "ir/2.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def read_manifest(text, encoding="utf-8"):
        (tmp_path / "manifest.csv").write_bytes(text.encode(encoding))
        return list_manifest(resolve_path(tmp_path / "manifest.csv"))

    return read_manifest


def test_rows_of_one_image_become_its_faces(read_manifest):
    first, second = read_manifest(CLEAN)
    assert first.labels.subjects == ("ann", "bo") and first.split == "train"
    assert first.labels.faces[0] == Face(
        "ann", distance_m=0.8, thermal=FaceAnnotation((1.5, 2, 10, 12.25))
    )
    assert (second.labels.faces, second.labels.subjects, second.split) == ((), ("cy",), "test")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace(",", ";").replace(".", ",").replace(",png", ".png"), "cp1252"),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        ("Thermal\nOur study, 2026\n,,,\n" + CLEAN.replace("\n", "\n\n"), "utf-8-sig"),
        (CLEAN.upper(), "utf-8"),
        (CLEAN.replace("/", "\\").replace(",", " , ").replace("é", "e\u0301"), "utf-8"),
    ],
)
def test_spreadsheet_dialects_parse_identically(read_manifest, text, encoding):
    assert read_manifest(text, encoding) == read_manifest(CLEAN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("subject", "subjects"), "Did you mean subject"),
        (CLEAN.replace("1.5", "1,5"), "line 2: 10 cells"),
        (
            CLEAN.replace("ir/2", "ir/9").replace("12.25", "wide"),
            "(?s)line 2: y1.*line 4: ir/9.png",
        ),
        (CLEAN.replace("bo,train", "bo,test"), "line 3: an earlier row"),
        (CLEAN.replace("test", "holdout"), "line 4: split"),
        (CLEAN.replace("20,2,30", "40,2,30"), "x0 < x1"),
        (CLEAN[:-14], "cut short"),
        ("file,name\na,b\n", "no header"),
        ('thermal,landmarks\nir/1.png,"1,5 2,5"\n', "decimal signs"),
    ],
)
def test_manifest_errors_name_their_cause(read_manifest, text, cause):
    with pytest.raises(UserError, match=cause):
        read_manifest(text)


def test_formula_characters_are_escaped_and_round_trip(read_manifest, tmp_path):
    annotation = FaceAnnotation((1, 2, 3, 4), ((1.5, 2.5), (-3, 4)))
    record = Record(
        "1", subjects=("=1+1",), faces=(Face("=1+1", "@smile", 1, -0.5, annotation, annotation),)
    )
    path = write_manifest(
        resolve_path(tmp_path), create_manifest_rows(record, "val", "rgb/2.png", "ir/1.png")
    )
    assert ",'=1+1,'@smile," in path.read_text()
    assert list_manifest(path)[0].labels.faces == record.faces
