"""Demo scenes: things cut from the photos that scikit-image and scikit-learn ship, laid out on various grounds."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from codemaps.formats.labelmaps import label_map_image

CLASSES = {1: "cup", 2: "flower", 3: "cat", 4: "pagoda", 5: "coin", 6: "badge"}
CREDITS = """\
The scenes are composed from these photos, which were cut out, tinted, scaled and turned.

cup, wood       Rachel Michetti, courtesy of Pikolo Espresso Bar, CC0
cat             Stefan van der Walt, CC0
flower, leaves  https://www.flickr.com/photos/vultilion/6056698931, CC BY 2.0
pagoda          danielbuechele, https://www.flickr.com/photos/danielbuechele/6061409035, CC BY 2.0
badge           NASA, public domain
coin            Brooklyn Museum Collection, no known copyright restrictions
grass           linolafett, CC0
gravel, brick   CC0Textures, CC0

CC BY 2.0: https://creativecommons.org/licenses/by/2.0/
"""

_SIZE = (640, 480)
_WIDTHS = {1: 250, 2: 190, 3: 235, 4: 215, 5: 105, 6: 115}  # typical, in pixels
_SMOOTH = Image.Resampling.BICUBIC


@dataclass(frozen=True)
class Scenes:
    photos: Path  # scene_00.jpg, scene_01.jpg, ...
    labels: Path  # a label map for each
    query: Path  # the first scene, which always shows a cup
    mask: Path  # that cup
    manifest: Path  # the photos, with each one's ground and count of objects


def write_scenes(folder: str | os.PathLike, count: int = 36, seed: int = 0) -> Scenes:
    """Write photos/, labels/, photos.csv, classes.csv, cup.png and CREDITS.txt into `folder`."""
    root = Path(folder)
    scenes = Scenes(*(root / name for name in ("photos", "labels", "photos/scene_00.jpg", "cup.png", "photos.csv")))
    scenes.photos.mkdir(parents=True, exist_ok=True)
    scenes.labels.mkdir(exist_ok=True)
    things, grounds, random = _things(), _grounds(), np.random.default_rng(seed)
    listing = "path,ground,objects\n"
    for number in range(count):
        ground = list(grounds)[number % len(grounds)]
        lead = number % len(CLASSES) + 1
        others = random.permutation([id for id in CLASSES if id != lead])[: random.integers(1, 4)]
        photo, labels = _compose(grounds[ground], things, [lead, *others.tolist()], random)
        photo.save(scenes.photos / f"scene_{number:02}.jpg", quality=90)
        label_map_image(labels).save(scenes.labels / f"scene_{number:02}.png")
        listing += f"photos/scene_{number:02}.jpg,{ground},{len(np.unique(labels)) - 1}\n"
        if number == 0:
            Image.fromarray(labels == lead).save(scenes.mask)
    scenes.manifest.write_text(listing, "utf-8")
    rows = "".join(f"{id},{name}\n" for id, name in CLASSES.items())
    (root / "classes.csv").write_text("id,name\n" + rows, "utf-8")
    (root / "CREDITS.txt").write_text(CREDITS, "utf-8")
    return scenes


def _shipped(package: str, name: str) -> Image.Image:
    """Found without importing the package, which takes a second."""
    spec = find_spec(package)
    assert spec is not None and spec.origin is not None
    with Image.open(Path(spec.origin).parent / ("data" if package == "skimage" else "datasets/images") / name) as image:
        return image.convert("RGB")


def _cut(photo: Image.Image, *ellipses: tuple[int, int, int, int], key: Image.Image | None = None) -> Image.Image:
    alpha = Image.new("L", photo.size)
    for ellipse in ellipses:
        ImageDraw.Draw(alpha).ellipse(ellipse, 255)
    alpha = (alpha if key is None else ImageChops.darker(alpha, key)).filter(ImageFilter.GaussianBlur(0.7))
    return Image.merge("RGBA", (*photo.split(), alpha)).crop(alpha.getbbox())


def _print(photo: Image.Image) -> Image.Image:
    return ImageOps.expand(ImageOps.expand(photo, 12, "#f7f4ec").convert("RGBA"), 2)


def _things() -> dict[int, Image.Image]:
    flower = _shipped("sklearn", "flower.jpg")
    petals = flower.getchannel("R").point(lambda red: 255 * (red > 70))
    petals.paste(255, (230, 145, 385, 300))  # the dark heart
    coins = ImageOps.colorize(_shipped("skimage", "coins.png").convert("L"), "#2b1702", "#fff3c4", "#c8962e", 40, 230)
    return {
        1: _cut(_shipped("skimage", "coffee.png"), (78, 68, 480, 388), (172, 18, 410, 210)),
        2: _cut(flower, (164, 80, 452, 364), key=petals),
        3: _print(_shipped("skimage", "chelsea.png").crop((20, 0, 420, 300))),
        4: _print(_shipped("sklearn", "china.jpg").crop((20, 15, 400, 415))),
        5: _cut(coins, (317, 157, 377, 216)),
        6: _cut(_shipped("skimage", "astronaut.png"), (132, 349, 206, 425)),
    }


def _grounds() -> dict[str, Image.Image]:
    def tinted(name: str, dark: str, light: str) -> Image.Image:
        return ImageOps.colorize(_shipped("skimage", name).convert("L"), dark, light)

    wood = _shipped("skimage", "coffee.png").crop((485, 60, 600, 400)).convert("L").transpose(Image.Transpose.ROTATE_90)
    plank = ImageOps.colorize(wood.resize((640, 158), _SMOOTH), "#6b4a2b", "#f6e3c2")
    planks = Image.new("RGB", (640, 640), "#4a3119")
    for row in range(4):
        planks.paste(ImageOps.mirror(plank) if row % 2 else plank, (0, 160 * row))
    leaves = _shipped("sklearn", "flower.jpg").crop((455, 0, 640, 370)).filter(ImageFilter.GaussianBlur(1.5))
    grounds = {
        "wood": planks,
        "grass": tinted("grass.png", "#0f2a0c", "#a9d66b"),
        "gravel": tinted("gravel.png", "#3b4148", "#e6e9ec"),
        "leaves": leaves,
        "brick": tinted("brick.png", "#12284a", "#d3e6f5"),
    }
    return {name: ground.resize((800, 800), _SMOOTH) for name, ground in grounds.items()}


def _compose(
    ground: Image.Image, things: dict[int, Image.Image], ids: list[int], random: np.random.Generator
) -> tuple[Image.Image, np.ndarray]:
    width, height = _SIZE
    left, top = random.integers(0, (ground.width - width, ground.height - height)).tolist()
    photo = ground.rotate(90 * int(random.integers(4))).crop((left, top, left + width, top + height))
    labels = np.zeros((height, width), np.uint8)
    for id in ids:
        scale = _WIDTHS[id] * random.uniform(0.8, 1.2) / things[id].width
        thing = ImageOps.scale(things[id], scale, _SMOOTH).rotate(random.uniform(-22, 22), _SMOOTH, expand=True)
        solid = np.asarray(thing.getchannel("A")) > 127
        for x, y in random.integers(6, (width - thing.width - 5, height - thing.height - 5), (40, 2)).tolist():
            under = labels[y : y + thing.height, x : x + thing.width]
            if not under[solid].any():
                shadow = ImageOps.expand(thing.getchannel("A"), 24).filter(ImageFilter.GaussianBlur(7))
                photo.paste("black", (x - 18, y - 15), shadow.point(lambda level: level * 6 // 10))
                photo.paste(thing, (x, y), thing)
                under[solid] = id
                break
    return ImageEnhance.Brightness(photo).enhance(random.uniform(0.88, 1.08)), labels
