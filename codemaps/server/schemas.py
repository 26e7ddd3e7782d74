"""The bodies of requests and answers, which also make the OpenAPI document."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from codemaps.core.lattice import MAX_LEXES
from codemaps.search.query import MAX_VERTICES
from codemaps.server.limits import MAX_EXAMPLES, MAX_K
from codemaps.storage.filters import MAX_CONDITIONS

Whole = Annotated[int, Field(ge=0, lt=2**53)]
Pair = Annotated[list[Whole], Field(min_length=2, max_length=2)]
Box = Annotated[list[Whole], Field(min_length=4, max_length=4)]
Count = Annotated[int, Field(ge=1, le=MAX_K)]
Lexes = Annotated[list[Annotated[int, Field(ge=0, lt=MAX_LEXES)]], Field(max_length=MAX_LEXES, fail_fast=True)]
Shares = Annotated[list[Annotated[float, Field(ge=0, le=1)]], Field(max_length=MAX_LEXES, fail_fast=True)]
Condition = tuple[str, str, list[str | bool | int | float | None]]
Filter = Annotated[
    str | dict[str, Any] | Annotated[list[Condition], Field(max_length=MAX_CONDITIONS)] | None,
    Field(description="As text, as an object, or as [column, relation, values] conditions"),
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Mask(Body):
    """A COCO run-length mask."""

    size: Pair
    """Height and width"""
    counts: str | Annotated[list[Whole], Field(fail_fast=True)]


class Regions(Body):
    """A compact hit, sent back as an example."""

    lattice: Whole
    """The CRC-32 of its lattice"""
    lexes: Annotated[list[Lexes], Field(max_length=MAX_LEXES, fail_fast=True)]
    chosen: Whole | None = None
    """One region to take; by default all"""


class Example(Body):
    """An image, given by one of id, path and upload, with at most one mark. No mark means the whole image."""

    id: Whole | None = None
    path: str | None = None
    """Looked up among the indexed paths, never opened"""
    page: Whole = 0
    stamp: tuple[int, int] | None = None
    """The size and modification time (ns) that the indexed file must have had"""
    upload: str | None = None
    point: tuple[float, float] | None = None
    box: tuple[float, float, float, float] | None = None
    polygon: Annotated[list[tuple[float, float]], Field(max_length=MAX_VERTICES, fail_fast=True)] | None = None
    mask: Mask | None = None
    sketch: Mask | None = None
    """A mask at any resolution, stretched over the image"""
    regions: Regions | None = None


class Scan(Body):
    """A search for every match. The options are those of `Index.search`."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"positive": [{"id": 0, "point": [10, 10]}]}]})

    positive: Annotated[list[Example], Field(max_length=MAX_EXAMPLES)]
    negative: Annotated[list[Example], Field(max_length=MAX_EXAMPLES)] = []
    compact: bool = False
    """Send lattices and lex ids in place of masks, as the Python client asks"""
    k: Annotated[int, Field(ge=1, lt=2**53)] | None = None
    where: Filter = None
    min_score: float | None = None
    exhaustive: bool | None = None
    shortlist: Annotated[int, Field(ge=1, le=20 * MAX_K)] | None = None
    complete: bool | None = None
    expand: bool | None = None
    include_query: bool | None = None
    min_area: float | None = None
    max_area: float | None = None
    distinct: bool | None = None
    snap: bool | None = None


class Search(Scan):
    """A search for the best k images."""

    k: Count = 10


class Listing(Body):
    after: Annotated[int, Field(ge=-1, lt=2**53)] = -1
    limit: Count = 100
    where: Filter = None


class Place(Body):
    path: str
    page: Whole = 0


class Outline(Body):
    id: Whole
    """Of the image"""
    label: Annotated[str, Field(min_length=1, max_length=1000)] = "object"
    score: float = 1
    mask: Mask


class Export(Body):
    masks: Annotated[list[Outline], Field(max_length=20 * MAX_K, fail_fast=True)]


class Rescore(Body):
    """Regions of one image, as masks or as rows of lexes."""

    name: str
    """Of the sweep"""
    id: Whole
    masks: Annotated[list[Mask], Field(max_length=MAX_EXAMPLES)] = []
    lexes: Annotated[list[Shares], Field(max_length=MAX_EXAMPLES, fail_fast=True)] = []
    """For each region, how far each lex belongs to it"""


class Selection(Body):
    mask: Mask


class Segment(Selection):
    label: str
    score: float
    box: Box
    """x0, y0, x1, y1; x1 and y1 are exclusive"""


class Hit(Selection):
    id: int
    path: str
    page: int
    score: float
    box: Box
    segments: list[Segment]
    metadata: dict[str, Any]


class Answer(Body):
    hits: list[Hit | dict[str, Any]]
    notes: list[str]
    """Warnings about the query"""
    milliseconds: float


class Photo(Body):
    size: Pair
    """Width and height, upright"""
    orientation: int


class Upload(Photo):
    upload: str


class Image(Photo):
    id: int
    path: str
    page: int
    digest: str
    metadata: dict[str, Any]


class Images(Body):
    images: list[Image]
    total: int
    next: int | None
    """The `after` of the next page"""


class Store(Body):
    name: str
    images: int
    encoder: str
    commit: int


class Sweep(Body):
    name: str
    classes: dict[str, str]
    """Names by id"""
    background: int
    images: int


class Problem(Body):
    error: str
    detail: str
