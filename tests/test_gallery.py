import subprocess
import sys
import time

import numpy as np
import pytest

from thermojax.errors import UserError
from thermojax.gallery.matching import Templates, count_required_people, fit_threshold
from thermojax.gallery.store import Template, read_gallery, update_gallery

# Enrolls people in a loop, and prints each name after its transaction commits.
ENROLLMENT_SCRIPT = """
import itertools, sys, numpy as np
from thermojax.gallery.store import Template, update_gallery
for n in itertools.count():
    name = f"{sys.argv[2]}{n}"
    images = [Template(f"{name}/{i}", name, name, np.eye(512)[n % 512]) for i in range(20)]
    update_gallery(sys.argv[1], "model", images, [], {}, None)
    print(name, flush=True)
"""


def draw_templates(count, random):
    vectors = random.standard_normal((count, 16), np.float32)
    return Templates(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.arange(count))


@pytest.mark.parametrize("impostor_count", [0, 2000])
def test_threshold_achieves_the_false_accept_rate_on_held_out_impostors(impostor_count):
    random = np.random.default_rng(0)
    enrolled = draw_templates(1500, random)
    impostors = draw_templates(20_000, random)
    threshold = fit_threshold(enrolled, draw_templates(impostor_count, random), 0.01)
    accepted = 2 - 2 * (impostors.vectors @ enrolled.vectors.T).max(1) < threshold.distance
    assert 0.005 < accepted.mean() < 0.02 and threshold.false_accept_rate == 0.01


def test_too_few_people_support_only_a_higher_rate():
    random = np.random.default_rng(0)
    enrolled = draw_templates(5, random)
    required_count = count_required_people(0.01)
    rates = [
        fit_threshold(enrolled, draw_templates(n, random), 0.01)[1]
        for n in (9, required_count - 1, required_count)
    ]
    assert rates == [0.1, 1 / 99, 0.01]
    assert fit_threshold(draw_templates(1, random), draw_templates(0, random), 0.01).distance == 0


def test_killed_concurrent_writers_lose_no_enrollment(tmp_path):
    gallery = tmp_path / "g.db"
    committed_names = set()
    for attempt in range(4):
        commands = (
            [sys.executable, "-c", ENROLLMENT_SCRIPT, gallery, f"{side}{attempt}_"] for side in "ab"
        )
        writers = [subprocess.Popen(c, stdout=subprocess.PIPE, text=True) for c in commands]
        first = writers[0].stdout.readline()
        time.sleep(0.05 + 0.037 * attempt)
        for writer in writers:
            writer.kill()
        committed_names |= {
            first.strip(),
            *(name for w in writers for name in w.stdout.read().split()),
        }
        stored = read_gallery(gallery, "model")
        assert committed_names <= set(stored.names) and set(
            np.bincount(stored.templates.owners)
        ) == {20}


def test_rejected_updates_change_no_file(tmp_path):
    gallery = tmp_path / "g.db"
    table = tmp_path / "table.csv"
    a, b = (Template(name, name, name, np.eye(4)[n]) for n, name in enumerate("ab"))
    update_gallery(gallery, "model", [a], [], {}, None)
    table.write_text("not,a,gallery\n" * 20)
    before = gallery.read_bytes(), table.read_bytes()
    for reason, arguments in {
        "another model": (gallery, "other", [b]),
        "One image is given": (gallery, "model", [b, b._replace(digest="a")]),
        "Cannot use": (table, "model", [b]),
    }.items():
        with pytest.raises(UserError, match=reason):
            update_gallery(*arguments, [], {}, None)
    with pytest.raises(UserError, match="another model"):
        read_gallery(gallery, "other")
    assert (gallery.read_bytes(), table.read_bytes()) == before
    gallery.write_bytes(before[0][:60] + (2).to_bytes(4) + before[0][64:])
    with pytest.raises(UserError, match="format version 2"):
        read_gallery(gallery, "model")
