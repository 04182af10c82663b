"""The dashboard's routes. Each page's forms post to the page itself."""

from collections.abc import Callable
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
from .charts import RateSampler
from .rendering import ASSETS
from .request import LISTS, PageRequest

View = Callable[[PageRequest], Response]

_MAX_FORM_BYTES = 2**20


def create_app(admin: Admin) -> Starlette:
    """Return the dashboard as a Starlette app, which expects `AuthMiddleware` in front of it."""
    # The GET and POST handlers of each path.
    paths: dict[str, tuple[View, View | None]] = {
        "/": (partial(views.overview, RateSampler()), None),
        "/queues": (views.queues, actions.on_queue),
        "/busy": (views.busy, actions.on_processes),
        **{
            path: (partial(jobs.job_list, state), partial(actions.on_jobs, state))
            for state, path in LISTS.items()
        },
        "/job": (jobs.job_details, actions.on_job),
        "/errors": (jobs.errors, None),
        "/batches": (views.batches, actions.on_batch),
        "/periodic": (views.periodic, actions.on_periodic),
        "/limits": (views.limits, actions.on_lock),
        "/performance": (views.performance, None),
        "/metrics": (prometheus.metrics, None),
    }

    def route(path: str, get: View, post: View | None) -> Route:
        async def endpoint(http: Request) -> Response:
            view, body = get, b""
            if post and http.method == "POST":
                view, body = post, await _read_body(http)
            # In a thread, because a search or a long table would block the host's event loop.
            return await run_in_threadpool(_respond, view, PageRequest(admin, http, path, body))

        return Route(path, endpoint, methods=["GET", "POST"] if post else ["GET"])

    def handle_http_error(http: Request, error: Any) -> Response:
        text = "There is no such page." if error.status_code == 404 else f"{error.detail}."
        request = PageRequest(admin, http, "")
        response = request.error_page(error.status_code, "That did not work", text)
        response.headers.update(error.headers or {})
        return response

    routes = [Route("/static/{name}", _asset)]
    routes += [route(path, get, post) for path, (get, post) in paths.items()]
    return Starlette(routes=routes, exception_handlers={HTTPException: handle_http_error})


def _respond(view: View, request: PageRequest) -> Response:
    try:
        return view(request)
    except Unavailable as error:
        return request.error_page(503, "Redis is unavailable", str(error))
    except Error as error:
        return request.error_page(400, "That did not work", str(error))


async def _read_body(http: Request) -> bytes:
    body = b""
    async for chunk in http.stream():
        body += chunk
        if len(body) > _MAX_FORM_BYTES:
            raise HTTPException(413)
    return body


async def _asset(http: Request) -> Response:
    asset = ASSETS.get(http.path_params["name"])
    if asset is None:
        raise HTTPException(404)
    headers = {"cache-control": "private, max-age=31536000"}
    return Response(asset.body, headers=headers, media_type=asset.content_type)
