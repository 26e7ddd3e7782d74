"""The HTTP API. Handlers only read the store, and each works on one commit of it."""

import json
import time
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import PurePath
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Header, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from PIL import Image

from codemaps.errors import CodemapsError, InputError
from codemaps.formats.export.coco import coco_text
from codemaps.formats.export.naming import ClassIds
from codemaps.formats.labelmaps import label_map_image
from codemaps.formats.pictures import image_bytes
from codemaps.index import Index
from codemaps.search import query as search_query
from codemaps.search.examples import select
from codemaps.search.hits import Hits
from codemaps.server import queries, schemas
from codemaps.server.limits import MAX_K
from codemaps.server.photos import Photos, PictureSize, Uploaded, picture_tag
from codemaps.server.wire import error_to_json, hit_to_json
from codemaps.storage import ImageInfo

Id = Annotated[int, Path(ge=0, lt=2**53)]
Whole = Annotated[int, Query(ge=0, lt=2**53)]
Count = Annotated[int, Query(ge=1, le=MAX_K)]
Score = Annotated[float | None, Query(allow_inf_nan=False)]

_LINES_AT_ONCE = 32
_JPEG, _PNG, _LINES = "image/jpeg", "image/png", "application/x-ndjson"
_ARROW = "application/vnd.apache.arrow.stream"
_BYTES = {"schema": {"type": "string", "format": "binary"}}


def json_response(value: Any, status: int = 200) -> Response:
    """Already plain, so it skips FastAPI's walk over every value. ASCII escapes carry any file name."""
    return Response(json.dumps(value, separators=(",", ":")), status, media_type="application/json")


def search_routes(api: APIRouter, index: Index, photos: Photos) -> None:
    @api.post("/search", response_model=schemas.Answer)
    def search(body: schemas.Search) -> Response:
        """The k images that best show the marked object, best first."""
        started = time.perf_counter()
        finder = queries.make_finder(index.collection, photos, body)
        return _answer(finder.best(), body.compact, started, finder.notes)

    @api.post("/scan", **_returns(_LINES))
    def scan(body: schemas.Scan) -> Response:
        """Every match, one a line and unsorted, between a line of notes and one with `end` or `error`."""
        finder = queries.make_finder(index.collection, photos, body)
        return _lines({"notes": finder.notes}, (hit_to_json(hit, body.compact) for hit in finder.stream()))

    @api.post("/select", response_model=schemas.Hit)
    def select_object(body: schemas.Example) -> Response:
        """What a click, box or mask stands for in its own image."""
        example = queries.make_example(collection := index.collection, photos, body)
        if not isinstance(example, search_query.Query):
            raise InputError("regions are a selection already; send a point, box, polygon or mask")
        return json_response(hit_to_json(select(collection, example), compact=False))

    @api.post("/export")
    def export(body: schemas.Export) -> Response:
        """Masks of indexed images as a COCO file."""
        text = "".join(coco_text(queries.export_findings(index.collection, body.masks), ClassIds()))
        return Response(text, media_type="application/json")


def image_routes(api: APIRouter, index: Index, photos: Photos) -> None:
    @api.get("/store", response_model=schemas.Store)
    def store() -> Response:
        """What is being served."""
        snapshot, name = index.collection.snapshot, PurePath(index.store.location).name
        encoder = snapshot.manifest.encoding.settings["encoder"]
        return json_response({"name": name, "images": len(snapshot), "encoder": encoder, "commit": snapshot.number})

    @api.post("/images", response_model=schemas.Images)
    def list_images(body: schemas.Listing) -> Response:
        """The indexed images by ascending id, or those that pass a filter."""
        snapshot, conditions = index.collection.snapshot, queries.conditions(body.where)
        ids = snapshot.select(conditions) if conditions else snapshot.ids()
        rest = ids[np.searchsorted(ids, body.after, side="right") :]
        listed = [_describe(info) for info in snapshot.infos(rest[: body.limit])]
        last = listed[-1]["id"] if len(rest) > body.limit else None
        return json_response({"images": listed, "total": len(ids), "next": last})

    @api.post("/lookup", response_model=schemas.Image)
    def lookup(body: schemas.Place) -> Response:
        """The image that was indexed under a path. The path is never opened."""
        return json_response(_describe(queries.find_image(index.collection, body.path, body.page)))

    @api.get("/images/{id}", response_model=schemas.Image)
    def image(id: Id) -> Response:
        """One image's path, size and metadata."""
        return json_response(_describe(queries.image_info(index.collection, id)))

    @api.get("/images/{id}/picture", **_returns(_JPEG))
    def picture(id: Id, size: PictureSize = "small", if_none_match: Annotated[str, Header()] = "") -> Response:
        """A cached, reduced JPEG."""
        info = queries.image_info(collection := index.collection, id)
        headers = {"ETag": picture_tag(info, size), "Cache-Control": "private, no-cache"}
        if if_none_match == headers["ETag"]:
            return Response(None, 304, headers)
        return Response(photos.picture(collection, info, size), headers=headers, media_type=_JPEG)

    @api.get("/images/{id}/pixels", **_returns(_PNG))
    def pixels(id: Id, max_side: Annotated[int | None, Query(ge=1, lt=2**31)] = None) -> Response:
        """The exact upright pixels. Refused if the photo has changed since it was indexed."""
        photo = (collection := index.collection).photo(queries.image_info(collection, id), max_side)
        return _png(Image.fromarray(photo.pixels))


def upload_routes(api: APIRouter, index: Index, photos: Photos) -> None:
    body = {"requestBody": {"required": True, "content": {"application/octet-stream": _BYTES}}}

    @api.post("/uploads", response_model=schemas.Upload, openapi_extra=body)
    async def add_upload(request: Request, page: Annotated[int, Query(ge=0, lt=2**16)] = 0) -> Response:
        """Encode a photo to search with. It is kept in memory for a while, and never enters the store."""
        data = await request.body()
        return _describe_upload(await run_in_threadpool(lambda: photos.add_upload(index.collection, data, page)))

    @api.get("/uploads/{key}", response_model=schemas.Upload)
    def upload(key: str) -> Response:
        """An uploaded photo's size."""
        return _describe_upload(photos.upload(index.collection, key))

    @api.get("/uploads/{key}/picture", **_returns(_JPEG))
    def upload_picture(key: str) -> Response:
        """An uploaded photo, upright and reduced."""
        return Response(photos.upload(index.collection, key).picture, media_type=_JPEG)


def sweep_routes(api: APIRouter, index: Index) -> None:
    sweep = lru_cache(16)(index.sweeps.__getitem__)  # a Sweep keeps its model loaded, and follows new commits

    @api.get("/sweeps", response_model=list[schemas.Sweep])
    def sweeps() -> Response:
        """The stored sweeps."""
        return json_response(
            [
                {"name": each.name, "classes": each.classes, "background": each.background, "images": len(each)}
                for each in map(sweep, index.sweeps)
            ]
        )

    @api.get("/sweeps/top", response_model=schemas.Answer)
    def top(name: str, label: str, k: Count = 10, min_score: Score = None, compact: bool = False) -> Response:
        """The images that score highest for a class, with its regions."""
        started = time.perf_counter()
        return _answer(sweep(name).top(label, k=k, min_score=min_score), compact, started, [])

    @api.get("/sweeps/scores", response_model=dict[str, float])
    def scores(name: str, id: Whole) -> Response:
        """One image's score for each class."""
        return json_response(sweep(name).scores(id))

    @api.get("/sweeps/labels", **_returns(_PNG))
    def labels(name: str, id: Whole) -> Response:
        """One image's class ids, as a palette or 16-bit PNG."""
        return _png(label_map_image(sweep(name).labels(id)))

    @api.post("/sweeps/rescore", response_model=list[list[float]])
    def rescore(body: schemas.Rescore) -> Response:
        """Each region's score for each class."""
        regions = queries.regions_to_score(index.collection, body)
        return json_response(sweep(body.name).rescore(body.id, regions).tolist())

    @api.get("/sweeps/heat", **_returns(_PNG))
    def heat(name: str, id: Whole, label: str) -> Response:
        """One photo, coloured by the probability of a class."""
        return _png(sweep(name).heat_map(id, label))

    @api.get("/sweeps/table", **_returns(_ARROW))
    def table(name: str) -> Response:
        """Every image score of a sweep, as an Arrow stream."""
        import pyarrow as pa

        scored, sink = sweep(name).to_arrow(), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, scored.schema) as writer:
            writer.write_table(scored)
        return Response(memoryview(sink.getvalue()), media_type=_ARROW)

    @api.get("/sweeps/findings", **_returns(_LINES))
    def findings(name: str, label: Annotated[list[str] | None, Query()] = None, min_score: Score = None) -> Response:
        """A whole sweep, one image a line, framed as a scan is."""
        return _lines({"notes": []}, (found.to_json() for found in sweep(name).findings(label, min_score)))


def _returns(media_type: str) -> dict[str, Any]:
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


def _png(image: Image.Image) -> Response:
    return Response(image_bytes(image, "PNG", compress_level=1), media_type=_PNG)


def _answer(hits: Hits, compact: bool, started: float, notes: list[str]) -> Response:
    listed = [hit_to_json(hit, compact) for hit in hits]
    return json_response({"hits": listed, "notes": notes, "milliseconds": 1000 * (time.perf_counter() - started)})


def _lines(head: dict[str, Any], items: Iterator[dict[str, Any]]) -> Response:
    """The status is sent first, so the last line tells whether the stream is whole or has failed."""

    def blocks() -> Iterator[str]:
        yield json.dumps(head) + "\n"
        try:
            while block := "".join(json.dumps(item) + "\n" for item in islice(items, _LINES_AT_ONCE)):
                yield block
            yield '{"end": true}\n'
        except CodemapsError as error:
            yield json.dumps(error_to_json(error)[1]) + "\n"

    return StreamingResponse(blocks(), media_type=_LINES)


def _describe(info: ImageInfo) -> dict[str, Any]:
    return {name: getattr(info, name) for name in schemas.Image.model_fields}


def _describe_upload(upload: Uploaded) -> Response:
    return json_response({"upload": upload.key, "size": upload.codemap.size, "orientation": upload.codemap.orientation})
