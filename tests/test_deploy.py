"""The compose file's own commands, run as processes on loopback in place of containers."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import yaml

import codemaps
from tests.support import free_port, wait_until

DEPLOY = Path(__file__).parents[1] / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


def test_nothing_is_published_beyond_loopback():
    assert [port for service in SERVICES.values() for port in service.get("ports", [])] == ["127.0.0.1:8000:8000"]
    job, _ = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    assert job["spec"]["cluster"]["spec"]["scheduler"]["service"]["type"] == "ClusterIP"


@pytest.mark.skipif(not shutil.which("minio"), reason="MinIO's server is not on the PATH")
def test_the_compose_commands_index_into_a_bucket_and_serve_it(tmp_path, scenes):
    ports = {port: str(free_port()) for port in ("9000", "8786", "8000")}
    folder = shutil.copytree(scenes.photos, tmp_path / "photos", ignore=shutil.ignore_patterns("*_[12]?.jpg"))

    def here(text):
        text = re.sub(r"\$\{.*?\}", "a-dummy-secret-for-tests", text)
        text = re.sub(r"0\.0\.0\.0|(?<=//)(minio|scheduler)(?=:)", "127.0.0.1", text)
        text = re.sub("|".join(ports), lambda port: ports[port[0]], text)
        return str(folder) if text == "/photos" else text.replace("/data", str(tmp_path / "data"))

    def start(name, *more):
        service = SERVICES[name]
        environment = os.environ | {key: here(value) for key, value in service["environment"].items()}
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
        command = [*map(here, service.get("command") or service["entrypoint"]), *more]
        process = subprocess.Popen(command, env=environment, cwd=tmp_path)
        running.callback(stop, process)
        return process

    def listening(port):
        return any(c.laddr.port == int(ports[port]) and c.status == "LISTEN" for c in psutil.net_connections())

    with ExitStack() as running:
        start("minio"), start("scheduler"), start("worker", "--host", "127.0.0.1")
        wait_until(lambda: listening("9000") and listening("8786"))
        assert start("index", "--encoder", "fisher", "--set", "gaussians=16", "--set", "dims=128").wait() == 0
        start("server")
        wait_until(lambda: listening("8000"))
        index = codemaps.connect(f"http://127.0.0.1:{ports['8000']}", token=here("${}"))
        hits = index.search(scenes.query, mask=scenes.mask, k=3)
        assert (len(index), Path(hits[0].path).name) == (10, "scene_00.jpg")


def stop(process):
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()
    process.kill()
    process.wait()
