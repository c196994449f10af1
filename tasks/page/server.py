"""The page's web server, on loopback, for whoever has the token in the address that it prints."""

import errno
import secrets
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, PlainTextResponse
from jinja2 import Environment, FileSystemLoader
from pydantic import BaseModel

from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.tasks.page.answers import ConflictError, Reply
from labelwise.tasks.page.desk import Desk, Row, View

HOST = "127.0.0.1"
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Tab(BaseModel):
    tab: str
    holding: int | None = None


def serve_page(desk: Desk, port: int, announce: Callable[[str], None]) -> None:
    """Until Ctrl-C. `announce` is given the address."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        cause = "is taken" if error.errno == errno.EADDRINUSE else "is not open to this user"
        raise InputError(f"Port {port} {cause}. Choose another, or leave --port out.") from None
    with listener:
        token = secrets.token_urlsafe(24)
        config = uvicorn.Config(_app(desk, token), log_level="error", timeout_graceful_shutdown=2)
        announce(f"http://{HOST}:{listener.getsockname()[1]}/?token={token}")
        uvicorn.Server(config).run([listener])


def _refusal(request: Request, token: str) -> str | None:
    host = request.headers.get("host", "")
    # Any port will do, since a tunnel may bring the page to another one.
    if host.partition(":")[0] not in (HOST, "localhost"):
        return f"This page answers only to {HOST} and localhost."
    if request.headers.get("origin", f"http://{host}") != f"http://{host}":
        return "This page does not answer other sites."
    if not secrets.compare_digest(request.query_params.get("token", "").encode(), token.encode()):
        return "Open the whole address that `labelwise open` printed. It changes with each start."
    return None


def _app(desk: Desk, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None)
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)

    @app.middleware("http")
    async def guard(request: Request, route: Callable[[Request], Awaitable[Response]]) -> Response:
        refusal = _refusal(request, token)
        response = PlainTextResponse(refusal, 403) if refusal else await route(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(LabelwiseError)
    def explain(_: Request, error: LabelwiseError) -> Response:
        return PlainTextResponse(str(error), 409 if isinstance(error, ConflictError) else 400)

    @app.exception_handler(OSError)
    def explain_disk(_: Request, error: OSError) -> Response:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return PlainTextResponse("The disk is full. Free some space, and try again.", 507)
        return PlainTextResponse(f"The study cannot be used ({error.strerror or error}).", 500)

    @app.get("/")
    def page() -> Response:
        nonce = secrets.token_urlsafe()
        policy = (
            f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; "
            "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'"
        )
        name = desk.study.name.encode(errors="replace").decode()
        html = templates.get_template("page.html.jinja").render(name=name, nonce=nonce)
        return HTMLResponse(html, headers={"Content-Security-Policy": policy})

    @app.get("/report")
    def report() -> Response:
        return HTMLResponse(desk.study.report_path.read_bytes())

    @app.get("/rows/{row}")
    def row(row: int) -> Row:
        return desk.row(row)

    @app.get("/rows/{row}/pictures/{place}")
    def picture(row: int, place: int) -> Response:
        path = desk.picture(row, place)
        return FileResponse(path) if path else PlainTextResponse("There is no such picture.", 404)

    @app.post("/view")
    def view(asking: Tab) -> View:
        return desk.view(asking.tab, asking.holding)

    @app.post("/answer")
    def answer(reply: Reply) -> Row:
        return desk.answer(reply)

    @app.post("/leave")
    def leave(asking: Tab) -> None:
        desk.release(asking.tab)

    @app.post("/retry")
    def retry() -> None:
        desk.runner.retry()

    return app
