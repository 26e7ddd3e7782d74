import logging
import os

# Set before NumPy loads: tests run side by side, as Dask's workers do.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

import codemaps
from codemaps.formats.scenes import write_scenes

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """24 demo scenes: .photos, .labels, .query and .mask. Scene n shows class n % 6 + 1."""
    return write_scenes(tmp_path_factory.mktemp("scenes"), count=24)


@pytest.fixture(scope="session")
def photos(scenes):
    return scenes.photos


@pytest.fixture(scope="session")
def client():
    """A Dask client whose one worker is a thread of this process."""
    from distributed import Client

    options = {"n_workers": 1, "threads_per_worker": 1, "memory_limit": 0, "host": "127.0.0.1", "protocol": "tcp://"}
    options["silence_logs"] = logging.CRITICAL
    with Client(processes=False, dashboard_address="127.0.0.1:0", set_as_default=False, **options) as running:
        yield running


@pytest.fixture(scope="session")
def index(tmp_path_factory, photos, client):
    """A small Fisher index of the scenes. Tests only read it."""
    built = codemaps.create(tmp_path_factory.mktemp("store") / "photos.zarr", "fisher", gaussians=16, dims=128)
    built.add(photos, client=client)
    return built


@pytest.fixture(scope="session", autouse=True)
def _without_waiting_for_the_disk():
    """No test cuts the power, and one checks that every file is synced."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield
