import numpy as np
import pytest
from PIL import Image

import codemaps


@pytest.fixture(scope="session")
def truth(scenes):
    """The label map of a photo."""
    return lambda path: np.asarray(Image.open(scenes.labels / (str(path)[-12:-4] + ".png")))


@pytest.fixture(scope="session")
def cup(scenes):
    return codemaps.Query(scenes.query, mask=codemaps.read_mask(scenes.mask))


@pytest.fixture(scope="session")
def hits(index, cup):
    return index.search(cup, k=8)


@pytest.fixture
def new_index(index, tmp_path, client):
    """A store of some files that a test may change. It borrows the shared vocabulary."""

    def build(sources, name="store.zarr"):
        built = codemaps.create(tmp_path / name, index.encoder)
        built.add(sources, client=client, progress=False)
        return built

    build.client = client
    return build
