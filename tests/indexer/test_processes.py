"""Real processes that are killed, paused and raced. CODEMAPS_TEST_KILLS=50 makes it a longer run."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from PIL import Image

from tests.support import ENDLESS, FATAL, ColourEncoder, colour_index, contents, python, wait_until, write_photos

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")
ADD = "print(colour_index(sys.argv[1], ColourEncoder(delay=0.02)).add(sys.argv[2:], workers=1).added)"


def slow_index(path):
    return colour_index(path, ColourEncoder(delay=0.02))


def expected(tmp_path, photos, client):
    index = colour_index(tmp_path / "uninterrupted")
    index.add(photos, client=client)
    return contents(index)


def test_kills_of_client_and_worker_lose_nothing(tmp_path, client):
    kills, rng = int(os.environ.get("CODEMAPS_TEST_KILLS", "4")), random.Random(0)
    photos, index, process = write_photos(tmp_path / "photos", 110 * kills), slow_index(tmp_path / "store"), None
    for kill in range(kills):
        process = process or python(ADD, tmp_path / "store", tmp_path / "photos")
        committed = len(index)
        wait_until(lambda committed=committed: len(index) > committed)
        time.sleep(rng.uniform(0, 0.3))
        workers, before = psutil.Process(process.pid).children(), len(index)
        if kill % 2 == 0:
            workers[0].kill()
        else:
            process.kill()
            process.communicate()
            process = None
            wait_until(lambda workers=workers: all(map(has_ended, workers)))
        assert index.verify()
        assert before <= len(index) < len(photos)
    if process:
        process.kill()
        process.communicate()
    committed = len(index)
    assert index.add(tmp_path / "photos", client=client).added == len(photos) - committed
    assert contents(index) == expected(tmp_path, photos, client)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_ctrl_c_stops_the_workers_and_keeps_what_was_committed(tmp_path):
    write_photos(tmp_path / "photos", 600)
    index = slow_index(tmp_path / "store")
    interruptible = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {ADD}"
    process = python(interruptible, tmp_path / "store", tmp_path / "photos", stderr=subprocess.PIPE)
    wait_until(lambda: len(index))
    workers = psutil.Process(process.pid).children()
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")
    assert all(map(has_ended, workers))
    assert index.verify()
    assert 0 < len(index) < 600


def test_racing_writers_and_one_paused_across_a_compaction(tmp_path, client):
    photos, index = write_photos(tmp_path / "photos", 160), slow_index(tmp_path / "store")
    paused = python(ADD, tmp_path / "store", *photos[:120])
    wait_until(lambda: len(index))
    paused.send_signal(signal.SIGSTOP)
    writers = [python(ADD, tmp_path / "store", *photos[start:]) for start in (60, 90, 110)]
    while any(writer.poll() is None for writer in writers):
        index.compact()
        assert index.search(photos[0], k=1, include_query=True)[0].path == photos[0]
        time.sleep(0.2)
    index.compact(retention=0)
    paused.send_signal(signal.SIGCONT)
    assert sum(int(writer.communicate()[0]) for writer in [paused, *writers]) == len(photos)
    assert index.verify()
    assert contents(index) == expected(tmp_path, photos, client)


@pytest.mark.parametrize("grey", [FATAL, ENDLESS])
def test_a_file_that_kills_or_hangs_its_worker_is_isolated(grey, tmp_path):
    photos, index = write_photos(tmp_path / "photos", 3), colour_index(tmp_path / "store")
    index.add(photos[0], workers=1)  # so that the deadline does not fall on compiling
    Image.fromarray(np.full((24, 32, 3), grey, np.uint8)).save(tmp_path / "photos/0001x.png")
    report = index.add(tmp_path / "photos", workers=1, timeout=300 if grey == FATAL else 3)
    assert sorted(index.paths()) == photos
    [failure] = report.failed
    assert failure.path.endswith("0001x.png")
    assert "killed its worker" in failure.reason


@pytest.mark.parametrize("setup", ["pass", "logging.basicConfig(level='INFO')"])
def test_the_local_cluster_logs_nothing_and_leaves_the_users_dask_logs_alone(setup):
    script = (
        f"import logging; {setup}; from codemaps.jobs import cluster\n"
        "with cluster(workers=1) as client: client.submit(abs, -1).result()\n"
        "logging.getLogger('distributed.scheduler').warning('from the user')"
    )
    [line] = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.splitlines()
    assert line.endswith("from the user")
