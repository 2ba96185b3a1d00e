"""What the OpenAPI page says about the requests and the answers."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from bdscreen.server.uploads import MOST_IMAGES, UPLOAD_SECONDS

_FILE = {"type": "string", "format": "binary"}
_FILES = {"type": "array", "items": _FILE, "maxItems": MOST_IMAGES, "description": f"Up to {MOST_IMAGES} image files."}
_FORM = {"type": "object", "properties": {"images": _FILES}}
UPLOAD = {
    "requestBody": {
        "required": True,
        "content": {"multipart/form-data": {"schema": _FORM}, "application/octet-stream": {"schema": _FILE}},
    }
}


class AnomalyMap(BaseModel):
    """How strange each part of one image is."""

    values: list[list[float]] = Field(description="Rows of cells that divide `box` evenly. Higher is stranger.")
    range: tuple[float, float] = Field(
        description="The values to draw as black and as white. About halfway, a spot alone gets an image flagged."
    )
    size: tuple[int, int] = Field(description="The width and the height of the upright image.")
    box: tuple[int, int, int, int] = Field(description="What the model saw: left, top, right and bottom, in pixels.")


class Row(BaseModel):
    """One image's result. In an `error` row, all but `path`, `status`, `error` and `model` are null."""

    path: str = Field(description="The name that the file was sent with, or `image 0`.")
    status: Literal["ok", "error"]
    label: str | None = Field(description="The class, or `novel`.")
    is_novel: bool | None
    novelty: float | None = Field(description="Higher is more novel. Above the answer's `threshold`, it is flagged.")
    closest_class: str | None = Field(description="The class with the highest score, for novel images too.")
    confidence: float | None = Field(description="That score.")
    error: str | None = Field(description="Why the image could not be read.")
    model: str = Field(description="The model's id.")
    referred: bool | None = Field(None, description="Only if the server has `--refer`: whether a person should see it.")
    scores: dict[str, float] | None = Field(None, description="Only with `scores=true`: each class's score.")
    anomaly_map: AnomalyMap | None = Field(None, description="Only with `maps=true`: where the image is strange.")


class Predictions(BaseModel):
    """A row for each image, in the order in which they were sent."""

    predictions: list[Row]
    threshold: float = Field(description="The `novelty` above which an image is flagged as novel.")


class Health(BaseModel):
    """The server is running, with this model."""

    status: Literal["ok"]
    model: str


class Refused(BaseModel):
    """Why a request as a whole was refused."""

    detail: str


def introduction(threshold: float, pixels: int) -> str:
    """Return the text at the top of the page."""
    return (
        "Classifies images, and flags those that belong to none of the model's classes.\n\n"
        f"An image is flagged if its `novelty` is above the threshold of **{threshold:g}**. "
        f"One of over {pixels / 1e6:g} million pixels gets an error row, unless it is a JPEG that can be read smaller."
    )


def answers(upload_bytes: int) -> dict[int | str, dict[str, Any]]:
    """Return the statuses that /predict can give."""
    refusals = {
        400: "The request holds no image, its form cannot be read, or it asks for maps of a model that has none.",
        401: "The server has a token, and the request lacks it.",
        408: f"The upload took over {UPLOAD_SECONDS} seconds.",
        413: f"The request is over {upload_bytes / 1e6:g} MB.",
        415: "The body is JSON. The server opens no path or URL.",
        503: "The queue is full, or the server is stopping. Try again after `Retry-After` seconds.",
    }
    described: dict[int | str, dict[str, Any]] = {200: {"model": Predictions}}
    for status, text in refusals.items():
        described[status] = {"model": Refused, "description": text}
    return described
