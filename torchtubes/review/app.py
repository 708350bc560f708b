"""The review app's routes. Each is a plain function, whose annotations check what the page sends."""

import json
import mimetypes
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from PIL import Image
from pydantic import Field, ValidationError, validate_call
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from torchtubes.errors import InputError, TorchtubesError
from torchtubes.io.video.base import MAX_SIDE
from torchtubes.result_file import Frame
from torchtubes.review import detail, listing
from torchtubes.review.collection import Collection
from torchtubes.review.editing import act
from torchtubes.review.embeddings import Embeddings
from torchtubes.review.following import Discover, Follower
from torchtubes.review.groups import groups, has_groups
from torchtubes.review.guard import Guard
from torchtubes.review.outlining import LazyMasker, Outliner
from torchtubes.review.pictures import Pictures, paint, shrink, square, to_jpeg
from torchtubes.review.suggestions import Suggester
from torchtubes.review.summary import VideoSummary

Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Offset = Annotated[int, Field(ge=-MAX_SIDE, le=MAX_SIDE)]


def make_app(
    collection: Collection,
    token: str,
    discover: Discover,
    masker: LazyMasker,
    embeddings: Embeddings,
    video_root: str | os.PathLike[str] | None = None,
) -> ASGIApp:
    pictures = Pictures(video_root)
    follower = Follower(collection, pictures, discover)
    outliner = Outliner(collection, pictures, masker)

    def locked(function: Callable[..., Any]) -> Callable[..., Any]:
        checked = validate_call(config={"arbitrary_types_allowed": True})(function)

        def call(**arguments: Any) -> Any:
            with collection.lock:
                return checked(collection, **arguments)

        return call

    def summary(video: str) -> VideoSummary:
        with collection.lock:
            return collection.summary(video)

    def status(collection: Collection) -> dict[str, Any]:
        collection.read_journals()
        return {
            "grouped": has_groups(collection),
            "folder": collection.results.resolve().name,
            "revision": collection.revision,
            "unread": collection.backlog,
            "classes": collection.class_names,
            "following": follower.progress,
        }

    def videos(**query: str) -> list[dict[str, Any]]:
        """Only the listed videos are looked for, as that reads a part of each file."""
        rows = locked(listing.videos)(**query)
        for row in rows:
            try:
                if "video" in row:
                    pictures.locate(summary(row["video"]))
            except InputError as error:
                row |= {"states": [*row["states"], "missing"], "missing": str(error)}
        return rows

    def rescan() -> None:
        if not collection.backlog:  # else the last scan is still being worked through
            collection.rescan()

    def frame(video: str, frame: Frame, side: Side) -> Image.Image:
        return shrink(pictures.in_sequence(summary(video), frame), side)

    def still(video: str, frame: Frame, side: Side) -> Image.Image:
        return shrink(pictures.still(summary(video), frame), side)

    def painted(video: str, frame: Frame, side: Side, painting: str) -> Image.Image:
        """``painting`` is the gallery's digest, which keeps a browser from showing an older one."""
        with collection.lock:
            current = collection.video(video).painting(frame)
        return shrink(paint(pictures.still(summary(video), frame), current), side)

    def crop(video: str, frame: Frame, left: Offset, top: Offset, side: Side) -> Image.Image:
        return square(pictures.still(summary(video), frame), left, top, side)

    readers: list[Callable[..., Any]] = [status, listing.tubes, listing.gallery, listing.overview]
    readers += [groups, listing.misfits, detail.video, detail.clock, detail.boxes, detail.frame_boxes]
    routes = [
        *(_route("GET", function.__name__, locked(function)) for function in readers),
        *(_route("GET", function.__name__, validate_call(function)) for function in (frame, still, painted, crop)),
        _route("GET", "videos", videos),
        _route("GET", "readings", validate_call(outliner.readings)),
        _route("GET", "masks", validate_call(outliner.masks)),
        _route("GET", "suggestions", validate_call(Suggester(collection, embeddings).suggestions)),
        _route("POST", "cards", locked(listing.cards)),
        _route("POST", "actions", locked(act)),
        _route("POST", "follow", validate_call(follower.follow)),
        _route("POST", "draw", validate_call(follower.draw)),
        _route("POST", "rescan", validate_call(rescan)),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True)),
    ]
    mimetypes.add_type("text/javascript", ".js")  # Windows may call it plain text, which browsers will not run
    return Guard(Starlette(routes=[Mount(f"/{token}", routes=routes)]), token)


def _route(method: str, name: str, function: Callable[..., Any]) -> Route:
    async def endpoint(request: Request) -> Response:
        arguments = await request.body() if method == "POST" else dict(request.query_params)
        return await run_in_threadpool(partial(_answer, function, arguments))

    return Route(f"/api/{name.replace('_', '-')}", endpoint, methods=[method])


def _answer(function: Callable[..., Any], arguments: bytes | dict[str, str]) -> Response:
    try:
        named = dict(json.loads(arguments)) if isinstance(arguments, bytes) else arguments
    except (ValueError, TypeError, RecursionError):
        return PlainTextResponse("The request is not a JSON object.", 400)
    try:
        answer = function(**named)
    except ValidationError as error:
        fault = error.errors()[0]
        return _refusal(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}.", 400)
    except (TorchtubesError, OSError) as error:
        return _refusal(str(error), 409)
    if isinstance(answer, Image.Image):
        return Response(to_jpeg(answer), media_type="image/jpeg", headers={"Cache-Control": "private, max-age=86400"})
    return Response(json.dumps(answer), media_type="application/json", headers={"Cache-Control": "no-store"})


def _refusal(message: str, status: int) -> Response:
    return PlainTextResponse(message.encode(errors="backslashreplace"), status)  # file names need not be valid Unicode
