import csv
import shutil
import threading
from contextlib import contextmanager

import httpx
import pytest

import codemaps
from codemaps.server.running import address, listen, make_server

HOSTILE = "<img src=x onerror=alert(1)>"


@contextmanager
def _serving(index, token=None, **options):
    listener, server = listen("127.0.0.1", 0, token), make_server(index, token, **options)
    url, thread = address(listener), threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="session")
def serving():
    return _serving


@pytest.fixture(scope="session")
def local(tmp_path_factory, scenes, index, client):
    """A copy of the shared index with metadata and a sweep. A class and a value have names that look like HTML."""
    folder = tmp_path_factory.mktemp("served")
    copy = codemaps.open(shutil.copytree(index.store.location, folder / "photos.zarr"))
    with (folder / "photos.csv").open("w", newline="") as out:
        rows = ((path, number % 2, HOSTILE) for number, path in enumerate(sorted(index.paths())))
        csv.writer(out).writerows([("path", "odd", "note"), *rows])
    copy.add(folder / "photos.csv", client=client)
    shutil.copytree(scenes.labels, folder / "labels")
    (folder / "classes.txt").write_text(f"background\ncup\nflower\ncat\npagoda\ncoin\n{HOSTILE}")
    copy.sweep(copy.train(folder / "labels", task="segment"), name="all/things", client=client)
    return copy


@pytest.fixture(scope="session")
def url(local):
    with _serving(local) as running:
        yield running


@pytest.fixture(scope="session")
def remote(url):
    with codemaps.connect(url) as connected:
        yield connected


@pytest.fixture
def http(url):
    with httpx.Client(base_url=url, trust_env=False, verify=False) as session:
        yield session
