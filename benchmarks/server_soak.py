"""Streams four simulated gateways to the edge server, and watches its memory.

    python benchmarks/server_soak.py DEMO [MINUTES]

DEMO is the folder of `thermojax screen --demo`. Its clip is played again and again.
"""

import dataclasses
import http.client
import json
import pathlib
import re
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time

import thermojax
from thermojax.screening import wire
from thermojax.screening.calibration import load_calibration

GATEWAYS = [f"gate{number}" for number in range(4)]


def call(port, method, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, path, body)
    return connection.getresponse().read()


def run_gateway(port, camera, clip, seconds, heard):
    """The frames are encoded beforehand, so that the machine's time goes to the server."""
    start = time.monotonic()
    after = 0
    for number in range(int(seconds * 8)):
        body = clip[number % len(clip)]
        size = int.from_bytes(body[:4])
        header = json.dumps(json.loads(body[4 : 4 + size]) | {"time": number / 8}).encode()
        time.sleep(max(0, start + number / 8 - time.monotonic()))
        body = len(header).to_bytes(4) + header + body[4 + size :]
        answer = json.loads(call(port, "POST", f"/frames?camera={camera}&after={after}", body))
        after = answer["after"]
        heard += [event["id"] for event in answer["events"]]


def read_megabytes(process, field):
    status = pathlib.Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) // 1024


def main(demo, minutes=10):
    clip = [wire.encode_message(pair) for pair in thermojax.open_stream(f"{demo}/clip").pairs]
    with tempfile.TemporaryDirectory() as directory:
        flags = [f"--models={demo}/models", f"--log={directory}/events.db", "--port=0"]
        for camera in GATEWAYS:
            own = dataclasses.replace(load_calibration(f"{demo}/rig.json"), camera=camera)
            own.save(f"{directory}/{camera}.json")
            flags.append(f"--calibration={directory}/{camera}.json")
        command = [sys.executable, "-m", "thermojax.main", "serve", *flags]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                port = int(re.search(r":(\d+)/", server.stderr.readline())[1])
                heard = []
                memory = []
                jobs = [(port, camera, clip, 60 * float(minutes), heard) for camera in GATEWAYS]
                threads = [threading.Thread(target=run_gateway, args=job) for job in jobs]
                for thread in threads:
                    thread.start()
                while threads := [thread for thread in threads if thread.is_alive()]:
                    threads[0].join(60)
                    memory.append(read_megabytes(server, "VmRSS"))
                cameras = json.loads(call(port, "GET", "/state"))["cameras"]
                peak = read_megabytes(server, "VmHWM")
            finally:
                server.kill()
        logged = {
            row[0]
            for row in sqlite3.connect(f"{directory}/events.db").execute("SELECT id FROM events")
        }
    frames = {fate: sum(c[fate] for c in cameras) for fate in ("screened", "dropped", "refused")}
    events = {"events_heard": len(heard), "lost_when_killed": len(set(heard) - logged)}
    print(json.dumps({"megabytes_each_minute": memory, "peak_megabytes": peak, **frames, **events}))


if __name__ == "__main__":
    main(*sys.argv[1:])
