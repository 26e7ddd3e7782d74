"""What a 12-megapixel JPEG costs to index, against its bare reduced-size decode plus the cost of a 500 px copy."""

import io
from pathlib import Path

from PIL import Image
from threadpoolctl import threadpool_limits

from benchmarks.harness import Comparison, best_time, images_of, main, store
from codemaps.formats.pictures import image_bytes

LARGE, SMALL, PHOTOS = (4000, 3000), (500, 375), 6


def mosaics(folder: Path) -> list[Image.Image]:
    """8x8 photos each, so that they have the detail, and the file size, of a camera's."""
    paths, made = sorted(folder.glob("*.jpg")), []
    for number in range(PHOTOS):
        made.append(Image.new("RGB", LARGE))
        for cell in range(64):
            with Image.open(paths[(64 * number + cell) % len(paths)]) as photo:
                made[-1].paste(photo.resize(SMALL), (cell % 8 * SMALL[0], cell // 8 * SMALL[1]))
    return made


def bare_decode(data: bytes) -> None:
    image = Image.open(io.BytesIO(data))
    image.draft("RGB", SMALL)
    image.load()


def run(data: Path, work: Path) -> list[Comparison]:
    photos = mosaics(images_of(data, "coco415"))
    large = [image_bytes(photo, "JPEG", quality=92) for photo in photos]
    small = [image_bytes(photo.resize(SMALL), "JPEG", quality=92) for photo in photos]

    def each(function, files):
        return 1000 * best_time(lambda: [function(file) for file in files]) / len(files)

    comparisons = []
    for encoder in ("fisher", "dinov2"):
        encode = store(data, work, "davis20", encoder).collection.encode
        with threadpool_limits(1):
            ours, peer = each(encode, large), each(bare_decode, large) + each(encode, small)
        method = f"JPEG bytes to stored record, one core; mosaics of {sum(map(len, large)) / PHOTOS / 1e6:.1f} MB"
        name = "Pillow's 1/8 decode + a 500 px copy"
        comparisons.append(Comparison(f"Index a 12 MP photo, {encoder}", ours, peer, name, "ms", 1 / 1.5, method))
    return comparisons


if __name__ == "__main__":
    main(run)
