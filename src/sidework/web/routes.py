"""The paths. A page's forms post to the page itself."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..admin import Admin
from ..core.errors import Error, Unavailable
from . import actions, jobs, prometheus, views
from .charts import Pulse
from .rendering import ASSETS
from .request import LISTS, Visit

View = Callable[[Visit], Response]

_LARGEST_FORM = 2**20


def pages(admin: Admin) -> Starlette:
    paths: dict[str, tuple[View, View | None]] = {
        "/": (partial(views.overview, Pulse()), None),
        "/queues": (views.queues, actions.on_queue),
        "/busy": (views.busy, actions.on_processes),
        **{
            path: (partial(jobs.listed, state), partial(actions.on_jobs, state))
            for state, path in LISTS.items()
        },
        "/job": (jobs.one, actions.on_job),
        "/errors": (jobs.errors, None),
        "/batches": (views.batches, actions.on_batch),
        "/periodic": (views.periodic, actions.on_periodic),
        "/limits": (views.limits, actions.on_lock),
        "/performance": (views.performance, None),
        "/metrics": (prometheus.metrics, None),
    }

    def route(path: str, show: View, change: View | None) -> Route:
        async def endpoint(request: Request) -> Response:
            view, body = (
                (change, await _body(request))
                if change and request.method == "POST"
                else (show, b"")
            )
            # In a thread, since a search or a long table would hold the host's event loop up.
            return await run_in_threadpool(_answer, view, Visit(admin, request, path, body))

        return Route(path, endpoint, methods=["GET", "POST"] if change else ["GET"])

    def refuse(request: Request, error: Any) -> Response:
        text = "There is no such page." if error.status_code == 404 else f"{error.detail}."
        response = Visit(admin, request, "").problem(error.status_code, "That did not work", text)
        response.headers.update(error.headers or {})
        return response

    routes = [
        Route("/static/{name}", _asset),
        *(route(path, *pair) for path, pair in paths.items()),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: refuse})


def _answer(view: View, visit: Visit) -> Response:
    try:
        return view(visit)
    except Unavailable as error:
        return visit.problem(503, "Redis is away", str(error))
    except Error as error:
        return visit.problem(400, "That did not work", str(error))


async def _body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _LARGEST_FORM:
            raise HTTPException(413)
    return body


async def _asset(request: Request) -> Response:
    with suppress(KeyError):
        asset = ASSETS[request.path_params["name"]]
        return Response(
            asset.body,
            headers={"cache-control": "private, max-age=31536000"},
            media_type=asset.kind,
        )
    raise HTTPException(404)
