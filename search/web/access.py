"""Who may use the API: whoever has the token, or the cookie that a browser got for it."""

import hmac
import html
import logging
import os
import re
import secrets
from pathlib import Path

import filelock
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...base import limits, platform
from ...base.errors import UserError
from ...storage.workspace import Workspace
from .errors import error_response

log = logging.getLogger(__name__)

SECURITY_HEADERS = {
    b"content-security-policy": b"default-src 'self'; media-src 'self' blob:; img-src 'self' blob:; "
    b"base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    b"cross-origin-resource-policy": b"same-origin",
    b"referrer-policy": b"same-origin",
    b"x-content-type-options": b"nosniff",
}
TOKEN_BYTES = 24
COOKIE_SECONDS = 365 * 24 * 3600


def token_of(workspace: Workspace) -> str:
    """`MAMBA_VMR_TOKEN`, or else this user's token for the workspace, which is made once."""
    given = os.environ.get("MAMBA_VMR_TOKEN", "").strip()
    if given:
        if not re.fullmatch(r"[!-~]+", given):
            raise UserError("MAMBA_VMR_TOKEN may hold only ASCII letters, digits and punctuation")
        return given
    try:
        return _stored_token(workspace)
    except OSError as error:  # What is indexed can still be searched.
        log.warning("the token cannot be kept in the workspace (%s), so it lasts only for this run", error.strerror)
        return secrets.token_urlsafe(TOKEN_BYTES)


def _stored_token(workspace: Workspace) -> str:
    file = _private_folder(workspace) / "token"
    with filelock.FileLock(file.with_suffix(".lock")):
        file.touch(0o600)
        if not file.read_text("utf-8").strip():
            file.write_text(secrets.token_urlsafe(TOKEN_BYTES), "utf-8")
        return file.read_text("utf-8").strip()


def opening_page(workspace: Workspace, url: str, port: int) -> Path:
    """A private file that leads to `url`. Other users could read the token in a browser's command line."""
    file = _private_folder(workspace) / f"open-{port}.html"
    file.touch(0o600)
    file.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(url)}">', "utf-8")
    return file


def _private_folder(workspace: Workspace) -> Path:
    """A group may share the workspace, so each user has a folder of their own in it."""
    workspace.make_private()
    folder = workspace.cache / f"serve-{platform.user_id()}"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


class AccessControl:
    """Middleware that refuses a request before its body is read. The page's own files are open to all."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app = app
        self.token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *SECURITY_HEADERS.items()]
                if not any(name == b"cache-control" for name, _ in message["headers"]):
                    message["headers"].append((b"cache-control", b"private, no-cache"))
            await send(message)

        request = Request(scope)
        handler = self.app
        if scope["path"] == "/" and _matches(request.query_params.get("token", ""), self.token):
            handler = self._sign_in(request)
        elif scope["path"].startswith("/api/"):
            handler = self._refusal(request) or self.app
        await handler(scope, receive, send_with_headers)

    def _sign_in(self, request: Request) -> Response:
        """Give the browser its cookie, and take the token out of the address."""
        query = request.url.remove_query_params("token").query
        redirect = RedirectResponse(f"/?{query}" if query else "/", 303)
        redirect.set_cookie(*self._cookie(request), COOKIE_SECONDS, httponly=True, samesite="strict")
        return redirect

    def _cookie(self, request: Request) -> tuple[str, str]:
        """Browsers send a cookie to every port of a host, so it is good for this port only, and hides the token."""
        name = f"mamba-vmr-{request.url.port}"
        return name, hmac.new(self.token.encode(), name.encode(), "sha256").hexdigest()

    def _is_signed_in(self, request: Request) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _matches(bearer.strip(), self.token):
            return True
        name, value = self._cookie(request)
        return _matches(request.cookies.get(name, ""), value)

    def _refusal(self, request: Request) -> Response | None:
        if _is_from_another_site(request):
            return error_response("requests from other sites are refused", 403)
        if not self._is_signed_in(request):
            message = "send the library's token as `Authorization: Bearer TOKEN`"
            return error_response(message, 401, {"WWW-Authenticate": "Bearer"})
        if "transfer-encoding" in request.headers:
            return error_response("a request with a body must state its Content-Length", 411)
        limit = limits.UPLOAD_BYTES if request.scope["path"] == "/api/search" else limits.JSON_BYTES
        if int(request.headers.get("content-length", 0)) > limit:
            return error_response(f"the request's body is over the limit of {limit // 2**20} MiB", 413)
        return None


def _is_from_another_site(request: Request) -> bool:
    """A page on another port of this machine counts as the same site to a browser, and so would bring the cookie."""
    our_origin = f"{request.url.scheme}://{request.url.netloc}"
    site = request.headers.get("sec-fetch-site", "none")
    return site not in ("none", "same-origin") or request.headers.get("origin", our_origin) != our_origin


def _matches(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
