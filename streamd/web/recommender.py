"""The calls that a recommender answers."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, Field, field_validator

from streamd.events.limits import ID_BYTES
from streamd.pipelines.recommender.settings import LONGEST_LIST
from streamd.web.api import DaemonDep, Json

router = APIRouter(tags=["recommender"])

MOST_IDS = 10_000
Ids = Annotated[list[str], Field(max_length=MOST_IDS)]


class Filters(BaseModel):
    # With a longest length, pydantic also refuses text that has no UTF-8 form.
    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, str_max_length=ID_BYTES, use_attribute_docstrings=True
    )

    n: int = Field(10, ge=1, le=LONGEST_LIST)
    """How many items."""
    category: list[str] = Field([], max_length=100)
    """Only items in any of these categories."""
    exclude: Ids = []
    """Never these items."""

    @field_validator("category", "exclude", mode="before")
    @classmethod
    def _one_or_more(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int) else value


class Request(Filters):
    user: str | None = None
    """Who the list is for."""
    items: Ids = []
    """For an anonymous visitor, the items that they have liked, the latest last."""
    candidates: list[str] | None = Field(None, max_length=LONGEST_LIST)
    """Rank only these items; all of them, unless `n` is given."""


class Item(BaseModel):
    item: str
    score: float
    rating: float | None
    source: str


class Items(BaseModel):
    items: list[Item]


InQuery = Annotated[Filters, Query()]


@router.get("/users/{user:path}/recommendations", response_model=Items)
async def recommendations(daemon: DaemonDep, pipeline: str, user: str, filters: InQuery) -> Response:
    """The best items for a user. An unknown user gets popular items."""
    return Json(await daemon.query(pipeline, "recommendations", {"user": user, **filters.model_dump()}))


@router.get("/items/{item:path}/similar", response_model=Items)
async def similar(daemon: DaemonDep, pipeline: str, item: str, filters: InQuery) -> Response:
    """The items most like this one."""
    return Json(await daemon.query(pipeline, "similar", {"item": item, **filters.model_dump()}))


@router.get("/popular", response_model=Items)
async def popular(daemon: DaemonDep, pipeline: str, filters: InQuery) -> Response:
    """The best items for someone of whom nothing is known."""
    return Json(await daemon.query(pipeline, "recommendations", filters.model_dump()))


@router.post("/recommendations", response_model=Items)
async def recommendations_for(daemon: DaemonDep, pipeline: str, request: Request) -> Response:
    """The best items, or the best of some candidates, for a user or an anonymous visitor. Nothing is learned."""
    if request.candidates and "n" not in request.model_fields_set:
        request.n = len(request.candidates)
    return Json(await daemon.query(pipeline, "recommendations", request.model_dump()))


@router.delete("/users/{user:path}")
async def forget(daemon: DaemonDep, pipeline: str, user: str) -> Response:
    """Erase a user's vector and history for good."""
    return Json(await daemon.command(pipeline, "forget", {"user": user}))
