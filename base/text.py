"""Reads text and JSON files, and names the file in every error."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import chardet
import orjson

from .errors import UserError

UNICODE_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
WINDOWS_CODE_PAGES = [f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)]
ENCODINGS = [*UNICODE_ENCODINGS, *WINDOWS_CODE_PAGES, "gb18030", "big5", "iso8859-2"]


def read_text(path: Path, max_bytes: int) -> str:
    """The file's text in whatever encoding it was saved, with `\\n` for every kind of line end."""
    try:
        size = path.stat().st_size
        if size > max_bytes:
            raise UserError(f"{path}: {size / 2**20:.0f} MiB is over the limit of {max_bytes / 2**20:.0f} MiB")
        data = path.read_bytes()
        encoding = chardet.detect(data, max_bytes=max(size, 1), include_encodings=ENCODINGS)["encoding"]
        if encoding is None:
            raise UserError(f"{path}: not a text file")
        return data.decode(encoding).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: byte {error.start} is not {error.encoding}; save the file as UTF-8") from error


def json_records(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """The values of a JSON Lines text, the items of a JSON list, or a single JSON value, each with its place."""
    try:
        whole = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if not _may_be_json_lines(text):
            raise UserError(f"{path}:{error.lineno}: not valid JSON ({error.msg})") from error
        return _json_lines(text, path)
    if isinstance(whole, list):
        return ((f"{path}, item {number}", item) for number, item in enumerate(whole, 1))
    return iter([(f"{path}:1", whole)])


def _may_be_json_lines(text: str) -> bool:
    first_line = text.lstrip().partition("\n")[0].rstrip()
    return first_line.endswith("}") and not first_line.startswith("[")


def _json_lines(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                yield f"{path}:{number}", orjson.loads(line)
            except orjson.JSONDecodeError as error:
                raise UserError(f"{path}:{number}: not valid JSON ({error.msg})") from error
