import builtins
import io
import os
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from PIL import Image

import codemaps
from codemaps.server import routes
from codemaps.server.limits import Limits
from codemaps.server.photos import Cache
from codemaps.server.running import listen

TOKEN = "a-token-for-the-tests"
WHOLE = {"positive": [{"id": 0}]}


def session(url, **headers):
    return httpx.Client(base_url=url, trust_env=False, verify=False, headers=headers)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:1234", "Origin": "http://localhost:1234"}, 200),
        ({"Host": "[::1]:80"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.example:80"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin(http, headers, status):
    response = http.post("/api/search", json=WHOLE, headers=headers)
    assert response.status_code == status
    assert response.headers["cross-origin-resource-policy"] == "same-origin"


def test_other_binds_need_a_real_token(monkeypatch):
    monkeypatch.setattr(socket, "create_server", None)  # the refusal must come before any bind
    for host, token in (("0.0.0.0", None), ("", ""), ("::", "short")):
        with pytest.raises(codemaps.InputError, match="token"):
            listen(host, 0, token)


def test_a_token_guards_everything_about_the_store(serving, local, monkeypatch):
    with serving(local, TOKEN) as url, session(url, Host="photos.example") as http:
        for path in ("/api/store", "/api/images/0/picture", "/metrics", "/page/%2e%2e/api/store"):
            assert http.get(path, headers={"Authorization": "Bearer wrong"}).status_code in (401, 404)
        assert [http.get(path).status_code for path in ("/", "/health", "/api/store")] == [200, 200, 401]
        with pytest.raises(codemaps.CodemapsError, match="token is missing or wrong"):
            codemaps.connect(url)
        assert TOKEN not in repr(codemaps.connect(url, TOKEN))
        monkeypatch.setenv("CODEMAPS_TOKEN", TOKEN)
        assert len(codemaps.connect(url)) == 24


def test_a_request_cannot_name_a_file_or_url(http, scenes, tmp_path, monkeypatch):
    private = Path(shutil.copy(scenes.query, tmp_path / "private.jpg"))
    touched = []
    for module, name in ((builtins, "open"), (io, "open"), (os, "open"), (os, "stat"), (os, "lstat")):
        real = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda path, *a, real=real, **k: touched.append(str(path)) or real(path, *a, **k)
        )
    with socket.create_server(("127.0.0.1", 0)) as bait:
        for name in (str(private), f"http://127.0.0.1:{bait.getsockname()[1]}/private.jpg"):
            for example in ({"path": name}, {"upload": name}, {"id": 0, "mask": name}, {"image": name}):
                assert http.post("/api/search", json={"positive": [example]}).status_code in (404, 422)
            assert http.post("/api/search", json=WHOLE | {"where": {"path": name}}).json()["hits"] == []
            assert http.post("/api/uploads", content=name).status_code == 422
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()
    assert not [path for path in touched if "private" in path]


def test_limits(serving, local, scenes):
    with serving(local, limits=Limits(upload_bytes=20_000, upload_pixels=10_000)) as url, session(url) as http:
        Image.new("L", (101, 100)).save(wide := io.BytesIO(), "PNG")
        huge = {"size": [60_000, 60_000], "counts": [0, 3_600_000_000]}
        answers = [
            http.post("/api/uploads", content=bytes(20_001)),
            http.post("/api/uploads", content=iter([bytes(15_000)] * 2)),
            http.post("/api/uploads", content=wide.getvalue()),
            http.post("/api/search", json=WHOLE | {"k": 5_001}),
            http.post("/api/search", json={"positive": [{"id": 0}] * 201}),
            http.post("/api/select", json={"id": 0, "mask": huge}),
            http.post("/api/select", json={"id": 0, "sketch": huge}),
            http.post("/api/search", content="[" * 100_000, headers={"Content-Type": "application/json"}),
        ]
        with pytest.raises(codemaps.InputError, match="over the limit of 20,000 bytes"):
            codemaps.connect(url).search(bytes(20_000_000))
    assert [answer.status_code for answer in answers] == [413] * 3 + [422] * 4 + [400]
    assert all(len(answer.json()["detail"]) < 200 for answer in answers)


def test_a_full_queue_answers_429_and_stays_healthy(serving, local, monkeypatch):
    entered, release, real = threading.Event(), threading.Event(), routes.queries.make_finder

    def slow(*arguments):
        entered.set()
        release.wait(30)
        return real(*arguments)

    monkeypatch.setattr(routes.queries, "make_finder", slow)
    with serving(local, limits=Limits(queue=1, threads=1)) as url, session(url) as http, ThreadPoolExecutor() as pool:
        first = pool.submit(http.post, "/api/search", json=WHOLE)
        entered.wait(30)
        refused, health, metrics = http.post("/api/search", json=WHOLE), http.get("/health"), http.get("/metrics").text
        patient = pool.submit(codemaps.connect, url)
        release.set()
        assert (first.result().status_code, refused.status_code, health.status_code) == (200, 429, 200)
        assert len(patient.result()) == 24
    assert "codemaps_queue_length 1.0" in metrics
    assert "codemaps_images 24.0" in metrics
    assert 'codemaps_requests_total{route="none",status="429"} 1.0' in metrics


def test_new_commits_show_and_the_store_is_only_read(serving, index, scenes, client, tmp_path):
    def files():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "s.zarr").rglob("*")}

    writer = codemaps.open(shutil.copytree(index.store.location, tmp_path / "s.zarr"))
    copy = Path(shutil.copy(scenes.query, tmp_path))
    with serving(codemaps.open(tmp_path / "s.zarr")) as url, session(url) as http:
        remote = codemaps.connect(url)
        writer.add(copy, client=client)
        before = files()
        hit = remote.search(scenes.query, mask=scenes.mask)[0]
        assert (hit.path, len(remote)) == (str(copy), 25)
        picture = http.get(f"/api/images/{hit.id}/picture")
        assert Image.open(io.BytesIO(picture.content)).size == (480, 360)
        assert http.get(picture.url, headers={"If-None-Match": picture.headers["ETag"]}).status_code == 304

        os.utime(copy, (1, 1))  # touched, but the same bytes: still the indexed image, so it is left out
        assert str(copy) not in [found.path for found in remote.search(copy)]
        other = shutil.copy(scenes.photos / "scene_07.jpg", copy)
        assert remote.search(other)[0].path.endswith("scene_07.jpg")
        with pytest.raises(codemaps.InputError, match="has changed"):
            hit.crop()
        assert files() == before

        writer.add(copy, client=client)
        with pytest.raises(codemaps.InputError, match="has changed"):
            remote.search(hit)
        writer.remove(copy)
        assert http.get(picture.url).status_code == 404
        assert hit.mask.any()


def test_a_server_that_is_gone():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(codemaps.CodemapsError, match="cannot reach"):
            codemaps.connect(f"http://127.0.0.1:{closed.getsockname()[1]}")
    with pytest.raises(codemaps.InputError, match=r"codemaps\.open"):
        codemaps.connect("photos.zarr")


def test_the_cache_forgets_what_was_used_least_recently():
    cache = Cache(10)
    cache.put("a", 1, 4), cache.put("b", 2, 4), cache.get("a"), cache.put("c", 3, 4)
    assert [cache.get(key) for key in "abc"] == [1, None, 3]
