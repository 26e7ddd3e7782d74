import io
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from codemaps.errors import ImageError, NotFoundError
from codemaps.formats.images import image_pages, read_header, read_image, turn_upright

UNDO = {1: 1, 2: 2, 3: 3, 4: 4, 5: 5, 6: 8, 7: 7, 8: 6}


def saved(image, format="PNG", **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(out := io.BytesIO(), format, **options)
    return out.getvalue()


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000"])
def test_every_format(photo, format):
    result = read_image(saved(photo, format))
    assert result.size == (80, 48)
    assert difference(result.pixels, photo) < 5


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_upright(photo, format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    data = saved(turn_upright(photo, UNDO[orientation]), format, exif=exif)
    assert difference(np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data)))), photo) < 5
    assert read_header(data) == ((80, 48), orientation)
    for source in (data, Image.open(io.BytesIO(data))):
        result = read_image(source)
        assert (result.size, result.orientation) == ((80, 48), orientation)
        assert difference(result.pixels, photo) < 5
    assert difference(read_image(data, max_side=20).pixels, photo[::4, ::4]) < 14


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("colour", [False, True])
def test_deep_samples_are_scaled(photo, suffix, bits, colour):
    expected = photo if colour else np.repeat(photo[..., :1], 3, 2)
    deep = (expected * ((2**bits - 1) / 255)).round().astype(np.uint16)
    data = cv2.imencode(suffix, deep[..., ::-1] if colour else deep[..., 0])[1].tobytes()
    assert np.array_equal(read_image(data).pixels, expected)


def test_float_images_with_gaps(photo):
    grey = photo[..., 0] / np.float32(255)
    grey[0, 0] = np.nan
    assert np.array_equal(read_image(saved(grey, "TIFF")).pixels[1:, :, 0], photo[1:, :, 0])
    assert np.array_equal(read_image(photo / 255).pixels, photo)


@pytest.mark.parametrize(("mode", "format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("RGBA", "PNG")])
def test_colour_modes(photo, mode, format):
    image = Image.fromarray(photo)
    assert (
        difference(read_image(saved(image.quantize() if mode == "P" else image.convert(mode), format)).pixels, photo)
        < 3
    )


def test_an_icc_profile_is_applied():
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red], profile[blue] = ord("b"), ord("r")
    swapped = bytes(profile).replace("sRGB".encode("utf-16-be"), "swap".encode("utf-16-be"))
    assert read_image(saved(Image.new("RGB", (4, 4), "red"), icc_profile=swapped)).pixels[0, 0].tolist() == [0, 0, 255]


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize("side", [None, 10])
def test_hidden_pixels_do_not_count(photo, region, mode, side):
    results = []
    for hidden in (0, 200):
        pixels = np.dstack([np.where(region[..., None], photo, hidden), region * np.uint8(255)])
        results.append(read_image(saved(Image.fromarray(pixels).convert(mode)), max_side=side).pixels)
    assert np.array_equal(*results)
    assert results[0][-1, -1].tolist() == [255, 255, 255]


def test_broken_files_say_why(tmp_path):
    noise = saved(np.random.default_rng(0).integers(0, 255, (200, 200, 3), np.uint8), "JPEG")
    cases = {
        noise[: len(noise) // 2]: "truncated",
        b"": "empty",
        b"\n<!DOCTYPE html><html>": "HTML",
        b"%!PS": "unknown",
    }
    for data, reason in cases.items():
        with pytest.raises(ImageError, match=reason):
            read_image(data, max_side=50)
    with pytest.raises(NotFoundError):
        read_image(tmp_path / "gone.jpg")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF"])
@pytest.mark.filterwarnings("ignore")
def test_damage_anywhere_gives_pixels_or_an_image_error(photo, format):
    data, random = saved(photo, format), np.random.default_rng(1)
    for _ in range(40):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[random.integers(0, min(len(data), 300), 3)] = random.integers(0, 256, 3)
        try:
            assert read_image(damaged.tobytes(), max_side=32, max_pixels=10**6).pixels.shape[2] == 3
        except ImageError as error:
            assert "\n" not in str(error)


@pytest.mark.parametrize(("size", "reduced"), [((1, 1), (1, 1)), ((10_000, 40), (500, 2)), ((3, 9000), (1, 500))])
def test_odd_shapes(size, reduced):
    result = read_image(saved(Image.new("RGB", size, "teal")), max_side=500)
    assert (result.size, result.pixels.shape[1::-1]) == (size, reduced)
    assert (result.pixels == (0, 128, 128)).all()


def test_the_pixel_limit_is_checked_from_the_header_and_can_be_raised(photo):
    data = bytearray(saved(photo))
    data[16:24] = struct.pack(">II", 90_000, 90_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    limit = Image.MAX_IMAGE_PIXELS
    with pytest.raises(ImageError, match=r"90000x90000.*250,000,000"):
        read_image(bytes(data))
    with pytest.raises(ImageError, match="max_pixels"):
        read_image(saved(photo), max_pixels=3839)
    assert read_image(saved(photo), max_pixels=3840).size == (80, 48)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_100_megapixel_bigtiff_is_read_in_bounded_memory(tmp_path):
    tiles = (np.full((1024, 1024, 3), 25 * (number // 10), np.uint8) for number in range(100))
    layout = {"shape": (10_240, 10_240, 3), "dtype": np.uint8, "tile": (1024, 1024)}
    tifffile.imwrite(tmp_path / "scan.tif", tiles, bigtiff=True, compression="zlib", **layout)
    script = (
        "import sys, numpy; from codemaps.formats.images import read_image;"
        "peak = lambda: int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]);"
        "read_image(numpy.zeros((9, 9), 'u1'), max_side=8); libraries = peak();"
        "print(*read_image(sys.argv[1], max_side=500).pixels[25::50, 0, 0], peak() - libraries)"
    )
    *levels, peak_kb = map(int, subprocess.check_output([sys.executable, "-c", script, tmp_path / "scan.tif"]).split())
    assert levels == list(range(0, 250, 25))
    assert peak_kb < 540_000  # the decoded pixels take 410,000


def test_pages_but_not_pyramid_levels(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(np.full((64, 96), 10, np.uint8), tile=(16, 16))
        tiff.write(np.full((32, 48), 10, np.uint8), tile=(16, 16))
        tiff.write(np.full((64, 96), 20, np.uint8))
        tiff.write(np.full((20, 30), 20, np.uint8), subfiletype=1)
        tiff.write(np.full((10, 15), 30, np.uint8))
    data = (tmp_path / "a.tif").read_bytes()
    assert image_pages(data) == [0, 2, 4]
    assert [read_image(data, page=page).pixels[0, 0, 0] for page in (0, 2, 4)] == [10, 20, 30]
    with pytest.raises(ImageError, match="page 9"):
        read_image(data, page=9)


def test_a_callers_image_is_left_alone(photo):
    image = Image.open(io.BytesIO(saved(photo, "JPEG")))
    read_image(image, max_side=10)
    assert image.size == (80, 48)
