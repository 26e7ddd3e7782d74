import numpy as np
import pytest
from PIL import Image

from codemaps.formats import resampling


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("band_pixels", [200, 1 << 22])
@pytest.mark.parametrize(
    ("source", "extent", "size"),
    [
        ((100, 75), (100, 75), (90, 67)),
        ((63, 80), (62.25, 79.5), (17, 21)),
        ((50, 40), (49.5, 40), (50, 39)),
        ((300, 1), (300, 1), (100, 1)),
        ((1, 9), (1, 9), (1, 1)),
    ],
)
def test_the_result_is_pillows(monkeypatch, mode, band_pixels, source, extent, size):
    monkeypatch.setattr(resampling, "BAND_PIXELS", band_pixels)
    image = Image.frombytes(mode, source, np.random.default_rng(0).bytes(source[0] * source[1] * len(mode)))
    found, expected = (
        resampling.resample(image, extent, size),
        image.resize(size, Image.Resampling.HAMMING, (0, 0, *extent)),
    )
    assert found.mode == mode
    np.testing.assert_allclose(np.array(found, int), np.array(expected, int), atol=1)
    assert np.mean(found) == pytest.approx(np.mean(expected), abs=0.05)
