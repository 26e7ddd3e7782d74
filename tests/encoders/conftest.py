import numpy as np
import pytest
from skimage import data


@pytest.fixture(scope="session")
def pictures():
    return [np.ascontiguousarray(photo()[::4, ::4]) for photo in (data.astronaut, data.chelsea, data.coffee)]
