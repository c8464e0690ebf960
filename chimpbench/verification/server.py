"""The HTTP interface of a `ReviewSession`, on the loopback address, behind a secret path."""

import secrets
from functools import partial
from threading import Thread
from typing import Any

from cheroot.wsgi import Server
from flask import Flask, Response, abort, request, send_from_directory
from flask.typing import ResponseReturnValue
from pydantic import ValidationError

from chimpbench.errors import InputError, MediaError
from chimpbench.verification.ordering import QueueSettings
from chimpbench.verification.session import (
    ConflictError,
    DecisionRequest,
    NameRequest,
    QueueRequest,
    ReviewSession,
)

HOST = "127.0.0.1"
MAX_REQUEST_BYTES = 2**14
THREAD_COUNT = 8
SHUTDOWN_SECONDS = 30
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src blob: data:; "
        "media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
# Windows takes media types from the registry, where .js may be plain text.
STATIC_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
ERROR_STATUSES = {ConflictError: 409, MediaError: 404, InputError: 400, ValidationError: 400, OSError: 500}


def create_app(session: ReviewSession, initial_settings: QueueSettings, token: str) -> Flask:
    """Return the application. Its paths start with `token`, and none of them names a recording."""
    app = Flask(__name__, static_folder=None)
    app.config.update(MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES, TRUSTED_HOSTS=[HOST, "localhost"])
    for error_type, status in ERROR_STATUSES.items():
        app.register_error_handler(error_type, partial(_describe_error, status))

    @app.before_request
    def require_token() -> None:
        if not secrets.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            abort(403, "Open the address that `chimpbench review` printed.")

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(SECURITY_HEADERS)
        return response

    @app.get(f"/{token}/")
    @app.get(f"/{token}/<name>")
    def get_static_file(name: str = "index.html") -> Response:
        return send_from_directory("static", name, mimetype=STATIC_TYPES.get(name.rpartition(".")[2]))

    @app.get(f"/{token}/api/session")
    def get_session() -> dict[str, Any]:
        return session.describe_session() | {"settings": initial_settings.model_dump(mode="json")}

    @app.get(f"/{token}/api/queue")
    def list_items() -> dict[str, Any]:
        return session.list_items(QueueRequest.model_validate(request.args.to_dict()))

    @app.get(f"/{token}/api/items/<int:index>/clip")
    def describe_clip(index: int) -> dict[str, Any]:
        return session.get_clip(index).description

    @app.get(f"/{token}/api/items/<int:index>/media")
    def get_media(index: int) -> Response:
        clip = session.get_clip(index)
        return Response(clip.media, mimetype=clip.media_type)

    @app.get(f"/{token}/api/items/<int:index>/spectrogram")
    def get_spectrogram(index: int) -> Response:
        return Response(session.get_clip(index).spectrogram, mimetype="image/png")

    @app.get(f"/{token}/api/items/<int:index>/track")
    def describe_track(index: int) -> dict[str, str]:
        return session.describe_track(index)

    @app.put(f"/{token}/api/items/<int:index>/track")
    def set_individual(index: int) -> dict[str, str]:
        return session.set_individual(index, NameRequest.model_validate(request.json))

    @app.post(f"/{token}/api/items/<int:index>/decisions")
    def save_decision(index: int) -> dict[str, Any]:
        return session.save_decision(index, DecisionRequest.model_validate(request.json))

    @app.delete(f"/{token}/api/decisions/<decision_id>")
    def undo_decision(decision_id: str) -> dict[str, Any]:
        session.undo_decision(decision_id)
        return {}

    return app


class ReviewServer:
    """Serves the page from a background thread, until `close`.

    Attributes:
        url: The page's address, with its secret.
        out: The directory of the study that receives the decisions.
    """

    def __init__(self, session: ReviewSession, initial_settings: QueueSettings, port: int) -> None:
        token = secrets.token_urlsafe(24)
        app = create_app(session, initial_settings, token)
        self._server = Server((HOST, port), app, numthreads=THREAD_COUNT, shutdown_timeout=SHUTDOWN_SECONDS)
        try:
            self._server.prepare()
        except OSError:
            raise InputError(f"port={port} is not available. Choose another, or leave it out.") from None
        self.url = f"http://{HOST}:{self._server.bind_addr[1]}/{token}/"
        self.out = session.store.root
        self._thread = Thread(target=self._server.serve, name="review server", daemon=True)
        self._thread.start()

    def wait_until_closed(self) -> None:
        while self._thread.is_alive():
            self._thread.join(timeout=0.5)  # without a timeout, Windows delivers no Ctrl+C

    def close(self) -> None:
        """Finish the requests in progress, and stop."""
        self._server.stop()
        self._thread.join()


def _describe_error(status: int, error: Exception) -> ResponseReturnValue:
    message = str(error)
    if isinstance(error, ValidationError):
        details = error.errors()[0]
        message = f"{'.'.join(map(str, details['loc']))}: {details['msg']}"
    return {"error": message}, status
