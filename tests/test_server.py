"""The edge server, as a process on a free loopback port."""

import contextlib
import dataclasses
import http.client
import json
import re
import resource
import shutil
import socket
import sqlite3
import time

import pytest
from tiny import run_command, spawn_command

import thermojax
from thermojax.screening import wire
from thermojax.screening.calibration import load_calibration
from thermojax.screening.server import client
from thermojax.simulation import walks
from thermojax.simulation.rig import PhantomRig

RIG = PhantomRig(paired=False)
FRAMES = f"/frames?camera={RIG.camera}"
MARKUP = "<img src=x onerror=alert(1)>"
TOKEN = "a-secret-of-twenty-chars"


def wait_until(condition, timeout_seconds=30):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def list_ids(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return [id_ for (id_,) in db.execute("SELECT id FROM events")]


class Server:
    def __init__(self, *flags, **environment):
        self.process = spawn_command("serve", "--port=0", *flags, **environment)
        self.port = int(re.search(r":(\d+)/", self.process.stderr.readline())[1])
        self.address = f"http://127.0.0.1:{self.port}"
        self.frame_count = 0

    def send_request(self, path, body=None, **headers):
        if path == FRAMES:
            self.frame_count += 1
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        ) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")

    def get_state(self):
        return json.loads(self.send_request("/state")[1])

    def has_waiting_frame(self):
        camera = self.get_state()["cameras"][0]
        return sum(camera[key] for key in ("screened", "dropped", "refused")) < self.frame_count

    def close(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def flags(exported_faces, calibration, tmp_path):
    dataclasses.replace(load_calibration(calibration), camera=MARKUP).save(tmp_path / "other.json")
    calibrations = (f"--calibration={file}" for file in (calibration, tmp_path / "other.json"))
    return f"--models={exported_faces}", f"--log={tmp_path}/events.db", *calibrations


@pytest.fixture
def server(flags):
    with contextlib.closing(Server(*flags)) as server:
        yield server


@pytest.fixture(scope="module")
def clip():
    return list(RIG.film_walk(walks.create_standing_walk(1.5, 0, seed=2, seconds=2)).pairs)


def test_streamed_event_persists_after_a_kill(server, flags, clip, tmp_path):
    thermojax.record(thermojax.Stream(RIG.camera, clip), tmp_path / "clip")
    (event,) = run_command("stream", tmp_path / "clip", f"--server={server.address}").results
    assert event["skin_celsius"] == pytest.approx(35.6, abs=0.3)
    assert re.search(
        r'thermojax_events_total\{.*decision="normal"\} 1', server.send_request("/metrics")[1]
    )
    assert server.send_request(f"/preview?camera={RIG.camera}")[0] == 404
    server.close()
    with contextlib.closing(Server(*flags)) as restarted:
        assert json.loads(restarted.send_request("/events")[1]) == [event]
    with contextlib.closing(sqlite3.connect(tmp_path / "events.db")) as db:
        assert db.execute("SELECT decision FROM events").fetchall() == [("normal",)]
    assert {path.name for path in tmp_path.iterdir()} == {"clip", "events.db", "other.json"}
    assert (
        "does not answer"
        in run_command("stream", tmp_path / "clip", f"--server={server.address}").log
    )


def test_server_stays_healthy_after_invalid_frames_and_overload(server, clip):
    valid_body = wire.encode_message(clip[0])
    unsimulated_body = wire.encode_message(
        clip[0]._replace(thermal=dataclasses.replace(clip[0].thermal, simulated=False))
    )
    bodies = (
        b"",
        b"\xff" * 99,
        valid_body[:5000],
        valid_body + b"no jpeg",
        valid_body.replace(b"512", b"-12", 1),
        unsimulated_body,
    )
    assert [server.send_request(FRAMES, body)[0] for body in bodies] == [400] * 6
    assert server.send_request(FRAMES, b"", **{"Content-Length": str(1 << 40)})[0] == 413
    assert server.send_request("/frames?camera=unknown", b"")[0] == 404
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(
            f"POST {FRAMES} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n\r\nhalf".encode()
        )

    messages = [wire.encode_message(clip[n % 16]._replace(time=n / 8)) for n in range(60)]
    connections = [http.client.HTTPConnection("127.0.0.1", server.port) for _ in range(30)]
    for frames in (messages[:30], messages[30:]):
        for connection, body in zip(connections, frames, strict=True):
            connection.request("POST", FRAMES, body)
        assert [
            (r := connection.getresponse()).read() and r.status for connection in connections
        ] == [202] * 30
    server.send_request(f"/finish?camera={RIG.camera}", b"")
    counts = json.loads(server.send_request("/state")[1])["cameras"][0]
    assert (
        counts["screened"] + counts["dropped"] == 60
        and counts["dropped"]
        and counts["refused"] == 8
    )
    assert server.send_request("/health")[0] == 200


def test_other_origins_and_host_names_are_rejected(server):
    assert server.send_request("/state", Origin=server.address)[0] == 200
    for headers in (
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Host": "elsewhere.invalid"},
    ):
        assert (
            server.send_request("/state", **headers)[0]
            == server.send_request(FRAMES, b"", **headers)[0]
            == 403
        )


def test_non_loopback_address_requires_a_token(flags, monkeypatch):
    # Nothing may listen, even if the guard fails.
    monkeypatch.setattr(socket, "create_server", None)
    assert "THERMOJAX_TOKEN" in run_command("serve", *flags, "--host=0.0.0.0").log
    with contextlib.closing(Server(*flags, THERMOJAX_TOKEN=TOKEN)) as server:
        for path in ("/state", "/events", "/metrics", f"/preview?camera={RIG.camera}"):
            assert (
                server.send_request(path)[0]
                == server.send_request(path, Authorization="Bearer no")[0]
                == 401
            )
        assert server.send_request(FRAMES, b"")[0] == 401
        assert server.send_request("/state", Authorization=f"Bearer {TOKEN}")[0] == 200


@pytest.mark.skipif(not shutil.which("chromium"), reason="requires Chromium")
def test_operator_page_works_in_chromium(flags, clip, monkeypatch):
    from playwright.sync_api import expect, sync_playwright

    monkeypatch.setenv("THERMOJAX_TOKEN", TOKEN)
    with contextlib.closing(Server(*flags, "--preview")) as server, sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        errors = []
        page.on("pageerror", errors.append)
        page.goto(server.address)
        page.get_by_label("Token").fill(TOKEN)
        page.get_by_role("button").click()
        for pair in clip[:8]:
            server.send_request(FRAMES, wire.encode_message(pair), Authorization=f"Bearer {TOKEN}")
            time.sleep(0.1)
        expect(page.locator("#events tr")).to_contain_text(["normal"])
        expect(page.locator("#cameras h2").last).to_have_text(f"{MARKUP} (simulated)")
        assert not page.locator("img").count() and not errors
        server.close()
        expect(page.get_by_role("alert")).to_contain_text("Nobody is being screened")


def post_clip(server, clip, start=0):
    """Returns the last response, after each frame has been screened."""
    for pair in clip[:6]:
        server.send_request(FRAMES, wire.encode_message(pair._replace(time=start + pair.time)))
        wait_until(lambda: not server.has_waiting_frame())
    return server.send_request(f"/finish?camera={RIG.camera}&after=0", b"")


def test_reader_blocks_nothing_and_a_moved_log_keeps_its_ids(server, clip, tmp_path):
    path = tmp_path / "events.db"
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT * FROM events")
        status, body = post_clip(server, clip)
        assert status == 200 and len(json.loads(body)["events"]) == 1
        assert server.send_request("/health")[0] == 200
    path.rename(tmp_path / "archive.db")
    _, body = post_clip(server, clip, start=10)
    assert [event["id"] for event in json.loads(body)["events"]] == [1, 2]
    assert list_ids(tmp_path / "archive.db") == [1] and list_ids(path) == [2]


def test_locked_log_buffers_events_and_fails_until_it_recovers(server, clip, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "events.db")) as other_writer:
        other_writer.execute("BEGIN IMMEDIATE")
        assert post_clip(server, clip)[0] == server.send_request("/health")[0] == 503
        assert (
            "cannot be written"
            in json.loads(server.send_request(FRAMES, wire.encode_message(clip[0]))[1])["fault"]
        )
        state = server.get_state()
        assert "locked" in state["log_fault"] and len(state["unlogged_events"]) == 1
    wait_until(lambda: server.send_request("/health")[0] == 200)
    assert list_ids(tmp_path / "events.db") == [1]


def test_unwritable_log_fails_the_gateway_and_prints_its_events(server, clip, monkeypatch):
    monkeypatch.setattr(client, "_TIMEOUT_SECONDS", 0, raising=False)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    with pytest.raises(thermojax.UserError, match="event log cannot be written"):
        list(thermojax.stream_to(thermojax.Stream(RIG.camera, clip), server.address))
    server.process.terminate()
    assert re.search('Not in the event log: .*"normal"', server.process.communicate()[1])


def test_full_buffer_drops_no_event(tmp_path, monkeypatch):
    from thermojax.screening.server import event_writer
    from thermojax.screening.server.event_log import EventLog

    monkeypatch.setattr(event_writer, "MAX_BUFFERED_EVENTS", 3)
    writer = event_writer.EventWriter(EventLog(tmp_path / "events.db"), lambda _: None)
    with contextlib.closing(sqlite3.connect(tmp_path / "events.db")) as other_writer:
        other_writer.execute("BEGIN IMMEDIATE")
        writer.submit([{"camera": "a", "time": 0, "decision": "elevated"}] * 4)
        assert writer.is_full
    writer.close()
    assert list_ids(tmp_path / "events.db") == [1, 2, 3, 4]


@pytest.mark.parametrize("fault", ["clock_stalled", "refused"])
def test_camera_is_live_only_while_its_frames_are_screened(server, clip, fault):
    for pair in clip[:6]:
        server.send_request(FRAMES, wire.encode_message(pair))
        wait_until(lambda: not server.has_waiting_frame())
    camera = server.get_state()["cameras"][0]
    assert camera["online"] and camera["faces"][0]["decision"] == "normal"
    body = (
        b"junk" if fault == "refused" else wire.encode_message(clip[6]._replace(time=clip[5].time))
    )

    def is_offline():
        server.send_request(FRAMES, body)
        return not server.get_state()["cameras"][0]["online"]

    wait_until(is_offline)
    camera = server.get_state()["cameras"][0]
    assert fault in camera["fault"] and not camera["faces"]
