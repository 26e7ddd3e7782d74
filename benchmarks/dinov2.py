"""DINOv2 indexing on one core, against transformers, scikit-image and NumPy. Needs the `torch` extra."""

import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from skimage.segmentation import slic
from threadpoolctl import threadpool_limits

import codemaps
from benchmarks.harness import Comparison, images_of, main
from codemaps.encoders.dinov2 import Dinov2Encoder
from codemaps.encoders.pipeline import spread

PHOTOS = 24
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def peer_index(network: Any, encoder: Dinov2Encoder, path: Path, folder: str) -> None:
    import torch

    photo = Image.open(path).convert("RGB")
    scale = min(encoder.side / max(photo.size), 1) / encoder.patch
    columns, rows = (round(side * scale) for side in photo.size)
    pixels = np.asarray(photo.resize((columns * encoder.patch, rows * encoder.patch), Image.Resampling.BICUBIC))
    with torch.inference_mode():
        batch = torch.from_numpy((pixels / np.float32(255) - _MEAN) / _DEVIATION).permute(2, 0, 1)[None]
        tokens = network(pixel_values=batch).last_hidden_state[0].numpy()
    labels = slic(pixels, encoder.lexes, start_label=0)
    y, x = np.indices(labels.shape, sparse=True)
    pairs = labels * rows * columns + y // encoder.patch * columns + x // encoder.patch
    overlaps = np.bincount(pairs.ravel(), minlength=(labels.max() + 1) * rows * columns).reshape(-1, rows * columns)
    lexes = overlaps.astype(np.float32) @ tokens[1:]
    np.savez(Path(folder, path.stem), labels=labels.astype(np.uint16), lexes=lexes, vector=tokens[0])


def run(data: Path, work: Path) -> list[Comparison]:
    import torch
    from transformers import AutoModel

    torch.set_num_threads(1)
    encoder, paths = Dinov2Encoder(device="cpu"), spread(sorted(images_of(data, "voc756").iterdir()), PHOTOS + 2)
    networks = {"float32": AutoModel.from_pretrained(encoder.model).eval()}
    with warnings.catch_warnings(action="ignore"):
        networks["int8"] = torch.ao.quantization.quantize_dynamic(networks["float32"], {torch.nn.Linear}, torch.qint8)
    seconds = {}
    with threadpool_limits(1), tempfile.TemporaryDirectory(dir=work) as folder:
        index = codemaps.create(Path(folder, "photos.zarr"), encoder)
        contenders = {"ours": lambda some: index.add(some, workers=1, progress=False)} | {
            name: lambda some, network=network: [peer_index(network, encoder, path, folder) for path in some]
            for name, network in networks.items()
        }
        for name, add in contenders.items():
            add(paths[:2])
            started = time.perf_counter()
            add(paths[2:])
            seconds[name] = (time.perf_counter() - started) / PHOTOS
    method = (
        f"{PHOTOS} VOC photos at {encoder.side} px and {encoder.lexes} lexes, one core, with the model loaded. Ours "
        "runs on a Dask worker, and compresses, makes seeds and commits. The peer only saves its raw arrays."
    )
    return [
        Comparison(
            "DINOv2 indexing, file to committed store",
            1e3 * seconds["ours"],
            1e3 * seconds[name],
            f"transformers in {name}, scikit-image SLIC, NumPy",
            "ms an image",
            target,
            method,
        )
        for name, target in (("float32", 2.5), ("int8", None))
    ]


if __name__ == "__main__":
    main(run)
