"""`codemaps train`, `sweep` and `evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from codemaps.cli import options
from codemaps.errors import ExistsError, InputError

app = typer.Typer()

Labels = Annotated[Path, typer.Argument(metavar="LABELS", help="A file or folder of masks, boxes or tags.")]
Format = Annotated[
    str | None, typer.Option(help="labelmaps, voc, coco, yolo, labelme, folders or csv. [default: detected]")
]
Images = Annotated[
    list[str] | None, typer.Option(metavar="PATH", help="Only these: a photo, a folder, or a file that lists photos.")
]


@app.command()
def train(
    store: options.Store,
    labels: Labels,
    out: Annotated[Path, typer.Option("--out", "-o", help="The model's file.")] = Path("model.npz"),
    task: Annotated[str | None, typer.Option(help="segment or classify. [default: segment, given regions]")] = None,
    method: Annotated[
        str | None, typer.Option(help="To segment: lexes, regions or patches. To classify: linear, pyramid or kernel.")
    ] = None,
    images: Images = None,
    format: Format = None,
    prior: Annotated[
        str, typer.Option(help="Reject absent classes by: linear, kernel, none or a model's file.")
    ] = "auto",
    recall: Annotated[float | None, typer.Option(help="The share of present classes that the prior keeps.")] = None,
    option: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="An option of the method.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the model's file.")] = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    storage_option: options.StorageOptions = None,
    source_option: options.SourceOptions = None,
) -> None:
    """Learn a segmenter or a classifier from labels of some indexed images."""
    from codemaps.classify import training
    from codemaps.classify.model import load_model

    _refuse_existing(out, overwrite)
    index = options.open_index(store, storage_option, source_option)
    chosen = None if prior == "none" else prior if prior in ("auto", "linear", "kernel") else load_model(prior)
    settings = options.typed_pairs(option) | {"workers": workers, "client": scheduler}
    examples = training.examples_of(index.collection, labels, images, format, None, "")
    model = training.train(examples, task, method, chosen, recall, settings)
    model.save(out, overwrite=True)
    learnt = f"{options.counted(len(model.classes), 'class')} from {options.counted(len(examples), 'image')}"
    options.note(f"learnt {learnt}; next: {options.command_line('sweep', store, out)}")


@app.command()
def sweep(
    store: options.Store,
    model: Annotated[
        Path | None, typer.Argument(metavar="[MODEL]", help="A model's file. Leave it out to update the sweep --name.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="[default: the model file's name]")] = None,
    images: Images = None,
    keep: Annotated[int | None, typer.Option(help="Leading classes stored for each image. [default: 32]")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a sweep of this name.")] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Delete the sweep --name instead.")] = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    storage_option: options.StorageOptions = None,
    source_option: options.SourceOptions = None,
) -> None:
    """Run a model over the whole index and store the results. Run again, it resumes or sweeps new images."""
    index = options.open_index(store, storage_option, source_option)
    if delete:
        if model or not name:
            raise InputError("--delete takes the sweep's --name, and no model")
        del index.sweeps[name]
        options.note(f"deleted the sweep {name}")
        return
    name = name or (model.stem if model else None)
    before = len(index.sweeps[name]) if name and name in index.sweeps and not overwrite else 0
    done = index.sweep(model, name, images=images, keep=keep, overwrite=overwrite, workers=workers, client=scheduler)
    total = len(done)
    options.note(f"swept {options.counted(total - before, 'image')}; the sweep {name} holds {total:,}")


@app.command()
def evaluate(
    store: options.Store,
    labels: Labels,
    sweep: Annotated[str | None, typer.Option(metavar="NAME", help="Measure this sweep.")] = None,
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="Measure this model.")] = None,
    images: Images = None,
    format: Format = None,
    queries: Annotated[int, typer.Option(help="Searches for each class.")] = 3,
    picture: Annotated[Path | None, typer.Option(metavar="FILE", help="A PNG of the best and worst cases.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the picture.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    storage_option: options.StorageOptions = None,
    source_option: options.SourceOptions = None,
) -> None:
    """Measure a sweep or a model against your labels, or else the quality of search."""
    if sweep and model:
        raise InputError("give --sweep or --model, not both")
    if picture:
        if picture.suffix.lower() not in (".png", ".jpg", ".jpeg"):
            raise InputError(f"the picture is a PNG or a JPEG; end {picture.name} in .png or .jpg")
        _refuse_existing(picture, overwrite)
    index = options.open_index(store, storage_option, source_option)
    subject = index.sweeps[sweep] if sweep else model
    result = index.evaluate(labels, subject, images=images, format=format, queries=queries)
    print(json.dumps(result.to_json()) if as_json else "\n".join(map(options.printable, str(result).split("\n"))))
    if picture:
        picture.parent.mkdir(parents=True, exist_ok=True)
        result.picture().save(picture)


def _refuse_existing(path: Path, overwrite: bool) -> None:
    if path.is_dir() or (path.exists() and not overwrite):
        raise ExistsError(f"{path} exists; choose another name" + ", or pass --overwrite" * path.is_file())
