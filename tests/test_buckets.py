"""`gs://` sources, with an in-memory file system as the bucket."""

import fsspec
import pytest
from etils.epath import backend, gpath
from fsspec.implementations.memory import MemoryFileSystem
from tiny import list_tiny_flags, run_command

import thermojax
from thermojax.data.dataset import open_references
from thermojax.data.sources import packaging
from thermojax.gallery.store import read_metadata
from thermojax.screening.server.event_log import EventLog
from thermojax.storage import resolve_path


class Bucket(MemoryFileSystem):
    protocol = ("gs", "gcs")

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).rpartition(":/")[2])

    def info(self, path, **options):
        return super().info(path) | {"mtime": 1, "updated": "2020-01-01T00:00:00.000Z"}


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    for name in Bucket.protocol:
        fsspec.register_implementation(name, Bucket, clobber=True)
    return "gs://bucket"


@pytest.fixture(params=["tensorflow", "gcsfs"])
def denied_bucket(request, monkeypatch, bucket):
    """Every operation fails as it does without permission, and none reaches the network."""
    import gcsfs
    import tensorflow as tf

    def deny_access(*arguments, **keywords):
        if request.param == "gcsfs":
            raise gcsfs.retry.HttpError({"code": 401, "message": "Access denied"})
        raise tf.errors.PermissionDeniedError(None, None, "Access denied")

    class DenyingModule:
        def __getattr__(self, name):
            return deny_access

    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: request.param == "tensorflow")
    monkeypatch.setattr(gpath, "_is_zonal_gcs_bucket", lambda name: False)
    monkeypatch.setattr(type(backend.tf_backend), "gfile", DenyingModule())
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda path: DenyingModule())
    return bucket


def test_denied_bucket_prints_one_error(denied_bucket, run, faces, monkeypatch):
    outcomes = [
        run_command("read", f"{denied_bucket}/a.tiff"),
        run_command("data", "check", f"{denied_bucket}/data"),
        run_command("eval", f"{denied_bucket}/run"),
        run_command("export", run, f"--out={denied_bucket}/a.onnx"),
        run_command(*list_tiny_flags(faces, f"{denied_bucket}/run")),
    ]
    monkeypatch.setenv("THERMOJAX_CACHE", f"{denied_bucket}/cache")
    for outcome in [*outcomes, run_command("data", "prepare", faces)]:
        assert outcome.code in (1, 2) and "Access denied" in outcome.log, outcome.log
        assert denied_bucket in outcome.log


def test_cache_directory_can_be_in_a_bucket(bucket, faces, monkeypatch):
    expected = open_references(str(faces))[3].read()
    monkeypatch.setenv("THERMOJAX_CACHE", f"{bucket}/cache")
    thermojax.prepare_source(str(faces))
    monkeypatch.delattr(packaging, "_write_copy")  # Opening it again must package nothing.
    record = open_references(str(faces))[3].read()
    assert (record.thermal.values == expected.thermal.values).all()
    assert Bucket().glob("/bucket/cache/**/*.array_record*")
    thermojax.forget_source(str(faces))
    assert not Bucket().glob("/bucket/cache/**/*.array_record*")


def test_gallery_and_event_log_reject_bucket_paths(bucket):
    with pytest.raises(thermojax.UserError, match=r"event log gs://\S+ must be a local file"):
        EventLog(f"{bucket}/events.db")
    with pytest.raises(thermojax.UserError, match=r"gallery gs://\S+ must be a local file"):
        read_metadata(f"{bucket}/gallery.db", "model", write=True)


def test_sources_and_translations_can_be_in_a_bucket(bucket, run):
    thermojax.write_phantom(f"{bucket}/data", people=3, images=1, size=32)
    by_manifest = [reference.item.pixels for reference in open_references(f"{bucket}/data")]
    resolve_path(f"{bucket}/data/manifest.csv").unlink()
    assert [reference.item.pixels for reference in open_references(f"{bucket}/data")] == by_manifest
    results = thermojax.translate(run, [f"{bucket}/data/visible"], f"{bucket}/out")
    assert results[2]["output"] == f"{bucket}/out/p0002_00.tiff"
    assert thermojax.read_thermal(results[2]["output"]).generated
