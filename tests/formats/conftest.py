import numpy as np
import pytest


@pytest.fixture
def photo():
    """80x48, with four differently coloured quarters, so that every turn and flip shows."""
    pixels = np.zeros((48, 80, 3), np.uint8)
    pixels[:24, :40], pixels[:24, 40:] = (220, 30, 30), (30, 200, 30)
    pixels[24:, :40], pixels[24:, 40:] = (30, 30, 220), (240, 240, 240)
    return pixels


@pytest.fixture
def region():
    """A ring, off centre, on an 80x48 photo."""
    rows, columns = np.mgrid[:48, :80]
    distance = np.hypot(rows - 20, columns - 30)
    return (distance < 17) & (distance > 6)
