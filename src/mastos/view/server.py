"""The web server: on loopback, behind a token, and with no route that takes a path."""

import logging
import math
import secrets
import socket
from functools import partial
from typing import Any

from flask import Blueprint, Flask, Response, abort, request, send_file
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, make_server

from mastos.core.errors import InputError, MachineError, bad_input
from mastos.core.hashing import hash_value
from mastos.core.settings import validate
from mastos.view.edits import Rating, Request
from mastos.view.images import TILE_PX
from mastos.view.listing import case_account, case_list, case_now
from mastos.view.sources import Case, Picture
from mastos.view.viewer import DOES_NOT_COUNT, Facts, Viewer

HOST = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "worker-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    # A browser's cache on disk is no place for a patient's images.
    "Cache-Control": "no-store",
}
_SENTENCES = {
    403: "Open the address that mastos view printed. Each run has a new one.",
    404: "These results hold no such case or image. They may have been predicted again: go back to the list.",
    413: "That is too much to save at once. Draw a simpler outline.",
    500: "This is a fault in Mastos. Please report it, with the lines that mastos view printed in its terminal.",
}


def listen(viewer: Viewer[Any], port: int) -> tuple[BaseWSGIServer, str]:
    """Return the server and its address. The token is part of every path: a cookie would go to other ports too."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise bad_input("a free port", f"{port} ({error.strerror})", "Give another with --port.") from None
    # Its log would hold the token.
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with listener:
        port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
        server = make_server(HOST, port, make_app(viewer, token), threaded=True, fd=listener.fileno())
    return server, f"http://{HOST}:{port}/{token}/"


def make_app(viewer: Viewer[Any], token: str) -> Flask:
    """Return the web app, which answers only local requests that hold the token."""
    app = Flask(__name__, static_url_path=f"/{token}/static")
    app.config["MAX_CONTENT_LENGTH"] = 2**21
    app.register_blueprint(_routes(viewer), url_prefix=f"/{token}")

    @app.before_request
    def guard() -> None:
        # Any port, as an SSH tunnel may use another.
        is_local = request.host.rpartition(":")[0] in (HOST, "localhost") or request.host in (HOST, "localhost")
        origin = request.headers.get("Origin", None if request.method == "POST" else f"http://{request.host}")
        given = request.args.get("token") or request.path.lstrip("/").partition("/")[0]
        if not (
            is_local and origin == f"http://{request.host}" and secrets.compare_digest(given.encode(), token.encode())
        ):
            abort(403)

    @app.get(f"/waiting/{_queue(viewer)}/<int:_part>")
    def waiting(_part: int) -> dict[str, str]:
        """Hand the page the cookies that hold unsent edits, which it cannot read under another path."""
        return {name: value for name, value in request.cookies.items() if name.startswith("mastos-")}

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        """Flask has logged the traceback of any unforeseen fault, and passes it here as status 500."""
        status = error.code or 500
        said = _SENTENCES.get(status, "The request was not understood. Load the page again.")
        return _said(said, status)

    app.register_error_handler(InputError, lambda error: _said(str(error), 422))
    app.register_error_handler(MachineError, lambda error: _said(str(error), 503))
    app.register_error_handler(OSError, lambda error: _said(_of_the_storage(error), 503))
    return app


def _said(text: str, status: int) -> Response:
    return Response(text[0].upper() + text[1:] if text.startswith("expected") else text, status, mimetype="text/plain")


def _of_the_storage(error: OSError) -> str:
    cause = ": ".join(str(part) for part in (error.filename, error.strerror) if part) or str(error)
    return f"A file could not be read or written ({cause}). Check the disk and its permissions."


def _queue(viewer: Viewer[Any]) -> str:
    """Return the name under which the browser keeps this reviewer's unsent edits. Other servers cannot guess it."""
    return hash_value([viewer.journal.id, viewer.reviewer.name, viewer.reviewer.aided])[:16]


def _routes(viewer: Viewer[Any]) -> Blueprint:
    routes, reviewer = Blueprint("review", __name__, static_folder="static"), viewer.reviewer
    overlays = viewer.overlays()
    viewer.add_routes(routes)

    @routes.url_value_preprocessor
    def look_up(_: str | None, values: dict[str, Any] | None) -> None:
        if values and "case" in values:
            case = values["case"] = viewer.cases.get(values["case"]) or abort(404)
            if "picture" in values:
                values["picture"] = {own.key: own for own in case.pictures}.get(values["picture"]) or abort(404)

    @routes.get("/")
    def page() -> Response:
        return routes.send_static_file("index.html")

    @routes.get("/session")
    def session() -> Facts:
        if reviewer.aided:
            viewer.note("", "saw")
        shown = [
            {"name": name} | {field: value for field, value in vars(own).items() if field != "make"}
            for name, own in overlays.items()
        ]
        about: Facts = {"task": viewer.source.name, "kind": viewer.kind, "scored_by": viewer.scored_by}
        about |= {"reviewer": reviewer.name, "aided": reviewer.aided, "queue": _queue(viewer), "overlays": shown}
        return about | {"warning": DOES_NOT_COUNT if viewer.is_compromised else ""}

    routes.add_url_rule("/cases", "cases", partial(case_list, viewer))
    routes.add_url_rule("/cases/<case>", "case", partial(case_now, viewer))
    routes.add_url_rule("/cases/<case>/account", "account", partial(case_account, viewer))
    routes.add_url_rule("/cases/<case>/report", "report", lambda case: send_file(viewer.report(case)))

    @routes.get("/cases/<case>/<picture>/size")
    def size(case: Case, picture: Picture) -> Facts:
        about = viewer.about(picture)
        viewer.note(case.key, "opened", picture=picture.key)
        return about | {"tile": TILE_PX}

    @routes.get("/cases/<case>/<picture>/tiles/<int:halvings>/<int:column>/<int:row>")
    def tile(case: Case, picture: Picture, halvings: int, column: int, row: int) -> Response:
        window = request.args.get("low", 0.0, type=float), request.args.get("high", 1.0, type=float)
        if not all(map(math.isfinite, window)):
            abort(400)
        jpeg = viewer.opened(picture).tile(halvings, column, row, window)
        return Response(jpeg or abort(404), mimetype="image/jpeg")

    @routes.get("/cases/<case>/<picture>/layers/<name>")
    def layer(case: Case, picture: Picture, name: str) -> Facts:
        return (overlays.get(name) or abort(404)).make(case, picture)

    @routes.post("/events")
    def add_event() -> Facts:
        asked = validate(Request, request.get_json(), None)
        if isinstance(asked.edit, Rating):
            viewer.rate(asked, asked.edit.answers)
            return {}
        case = viewer.cases.get(asked.case) or abort(404)
        # Two tabs may send the same waiting edit at once.
        with viewer.lock:
            said = "" if viewer.journal.find("id", [asked.id]) else viewer.record(case, asked)
        return {} if asked.edit.kind == "time" else {"said": said, "now": case_now(viewer, case)}

    return routes
