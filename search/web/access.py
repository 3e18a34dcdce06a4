"""Who may use the API: whoever has the token, or the cookie that a browser got for it."""

import hmac
import html
import os
import re
import secrets
from pathlib import Path

import filelock
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...base import limits
from ...base.errors import UserError
from ...storage.workspace import Workspace

HEADERS = {
    b"content-security-policy": b"default-src 'self'; media-src 'self' blob:; img-src 'self' blob:; "
    b"base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    b"cross-origin-resource-policy": b"same-origin",
    b"referrer-policy": b"same-origin",
    b"x-content-type-options": b"nosniff",
}
COOKIE_SECONDS = 365 * 24 * 3600


def token_of(workspace: Workspace) -> str:
    """`MAMBA_VMR_TOKEN`, or else this user's token for the workspace, which is made once."""
    if given := os.environ.get("MAMBA_VMR_TOKEN", "").strip():
        if not re.fullmatch(r"[!-~]+", given):
            raise UserError("MAMBA_VMR_TOKEN may hold only ASCII letters, digits and punctuation")
        return given
    file = _private_folder(workspace) / "token"
    with filelock.FileLock(file.with_suffix(".lock")):
        if not file.exists() or not file.read_text().strip():
            file.touch(0o600)
            file.write_text(secrets.token_urlsafe(24))
        return file.read_text().strip()


def opening_page(workspace: Workspace, url: str, port: int) -> Path:
    """A private file that leads to `url`. Other users could read the token in a browser's command line."""
    (file := _private_folder(workspace) / f"open-{port}.html").touch(0o600)
    file.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(url)}">')
    return file


def _private_folder(workspace: Workspace) -> Path:
    """A group may share the workspace."""
    workspace.make_private()
    (folder := workspace.cache / f"serve-{os.getuid()}").mkdir(0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


class Gate:
    """It answers before a request's body is read. The page's own files hold nothing private, and are open."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *HEADERS.items()]
                if not any(name == b"cache-control" for name, _ in message["headers"]):
                    message["headers"].append((b"cache-control", b"private, no-cache"))
            await send(message)

        await (self._own_answer(Request(scope)) or self.app)(scope, receive, send_with_headers)

    def _own_answer(self, request: Request) -> Response | None:
        # Browsers send a cookie to every port of a host, so it is good for this port only, and hides the token.
        name = f"mamba-vmr-{request.url.port}"
        cookie = hmac.new(self.token.encode(), name.encode(), "sha256").hexdigest()
        if request.scope["path"] == "/" and _is(request.query_params.get("token", ""), self.token):
            rest = request.url.remove_query_params("token").query
            welcome = RedirectResponse(f"/?{rest}" if rest else "/", 303)
            welcome.set_cookie(name, cookie, COOKIE_SECONDS, httponly=True, samesite="strict")
            return welcome
        if not request.scope["path"].startswith("/api/"):
            return None
        if _is_from_elsewhere(request):
            return refusal("requests from other sites are refused", 403)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        has_token = scheme.lower() == "bearer" and _is(bearer.strip(), self.token)
        if not has_token and not _is(request.cookies.get(name, ""), cookie):
            return refusal(
                "send the library's token as `Authorization: Bearer TOKEN`", 401, {"WWW-Authenticate": "Bearer"}
            )
        if "transfer-encoding" in request.headers:
            return refusal("a request with a body must state its Content-Length", 411)
        limit = limits.UPLOAD_BYTES if request.scope["path"] == "/api/search" else limits.JSON_BYTES
        if int(request.headers.get("content-length", 0)) > limit:
            return refusal(f"the request's body is over the limit of {limit // 2**20} MiB", 413)
        return None


def refusal(message: str, status: int, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": message.encode(errors="backslashreplace").decode()}, status, headers)


def _is_from_elsewhere(request: Request) -> bool:
    """A page on another port of this machine counts as the same site, and so would bring the cookie."""
    own = f"{request.url.scheme}://{request.url.netloc}"
    site = request.headers.get("sec-fetch-site", "none")
    return site not in ("none", "same-origin") or request.headers.get("origin", own) != own


def _is(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
