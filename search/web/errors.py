"""Turns every failure into the API's one form of error: `{"error": "the cause"}`."""

import contextlib
from collections.abc import Iterator

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from ...base.errors import RowError, UserError


def add_error_handlers(app: FastAPI) -> None:
    # A failure that only `Exception` catches is a bug, and the server also logs its traceback.
    for kind in (UserError, RowError, OSError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _handle)


def error_response(message: str, status: int, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": message.encode(errors="backslashreplace").decode()}, status, headers)


@contextlib.contextmanager
def as_not_found() -> Iterator[None]:
    """Around a look-up of a video. A library that cannot be read is still an error of the server."""
    try:
        yield
    except UserError as error:
        if isinstance(error, OSError):
            raise
        raise HTTPException(404, str(error)) from error


async def _handle(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return error_response(error.detail, error.status_code, dict(error.headers or {}))
    if isinstance(error, RequestValidationError):
        return error_response(_first_mistake(error), 400)
    if isinstance(error, OSError):
        return error_response(str(error), 500)
    if isinstance(error, UserError | RowError):
        return error_response(str(error), 400)
    return error_response(f"{type(error).__name__}: {error}", 500)


def _first_mistake(error: RequestValidationError) -> str:
    """As `cuts.0.end_s: Field required`."""
    mistake = error.errors()[0]
    part_of_request, *fields = mistake["loc"]
    if mistake["type"] == "json_invalid" or not fields:
        fields = [part_of_request]
    return f"{'.'.join(map(str, fields))}: {mistake['msg'].removeprefix('Value error, ')}"
