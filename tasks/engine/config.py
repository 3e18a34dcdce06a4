"""From a TOML file and `key=value` overrides to settings."""

import dataclasses
import difflib
import os
import re
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_origin, get_type_hints

from pydantic import ValidationError

from ...base.errors import UserError
from ...base.text import read_text
from ...model.network.config import NetworkConfig
from .settings import Recipe, Settings

SHIPPED = Path(__file__).with_name("configs")
Overrides = Mapping[str, Any] | Sequence[str]
"""`{"prior.seed": 1}`, `{"prior": {"seed": 1}}` or `["prior.seed=1"]`."""

PATHS = {f"dataset.{name}" for name in ("train", "val", "test", "videos", "features", "subtitles", "corpus")}
PATHS |= {"language.prompts", "language.vllm", "evaluation.variants", "prior.bank", "prior.folder"}
MODELS = {"prior.model", "prior.image_model", "prior.svd_model", "prior.adapter", "language.model"}
MODELS |= {"encoder.model", "encoder.sentence_model", "encoder.speech_model", "model.checkpoint"}
TYPES = {
    f"{name}.{key}": field.annotation
    for name in Settings.model_fields
    for key, field in get_type_hints(Settings)[name].model_fields.items()
}
WORDS = re.compile(r"[^\s,\[\]]+").findall
LISTS = {key: WORDS for key, kind in TYPES.items() if get_origin(kind) is tuple} | {"language.vllm_args": shlex.split}
"""How a list is read from plain text."""


def load_settings(config: str | Path, overrides: Overrides = ()) -> Settings:
    """`config` is a file or the name of a shipped config. Paths in `overrides` are relative to the current folder."""
    shipped, file = _shipped(), Path(config).expanduser()
    folder = file.absolute().parent
    if not file.is_file():
        if str(config) not in shipped:
            raise UserError(f"{config}: no such file; the shipped configs are {', '.join(sorted(shipped))}")
        file, folder = shipped[str(config)], Path(os.environ.get("MAMBA_VMR_DATA", "data")).expanduser().absolute()
    try:
        values = tomllib.loads(read_text(file, 2**20))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{file}: {error}") from error
    written = _with_absolute_paths(flat(values), folder)
    settings, problems = _validated(written | parse_overrides(overrides))
    if settings is None:
        origin = config if problems[0] in _validated(written)[1] else "--set"
        raise UserError(f"{origin}: {problems[0]}")
    return settings


def is_config(name: str) -> bool:
    return Path(name).expanduser().is_file() or name in _shipped()


def _shipped() -> dict[str, Path]:
    return {file.stem: file for file in SHIPPED.glob("*.toml")}


def override(settings: Settings, overrides: Overrides) -> Settings:
    changed, problems = _validated(stated(settings) | parse_overrides(overrides))
    if changed is None:
        raise UserError(problems[0])
    return changed


def without_paths(settings: Settings) -> Settings:
    """What stays the same when the files are moved."""
    given = stated(settings)
    return override(settings, {key: "/" for key in PATHS | MODELS if Path(given.get(key) or "").is_absolute()})


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return _with_absolute_paths(flat(overrides), Path.cwd())
    values = {}
    for item in overrides:
        key, equals, text = (part.strip() for part in item.partition("="))
        if not equals:
            raise UserError(f"--set {item}: write it as section.key=value")
        try:
            values[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[key] = text
        if TYPES.get(key) in (str, str | None, Path | None) and not isinstance(values[key], str):
            values[key] = text
    return _with_absolute_paths(values, Path.cwd())


def stated(settings: Settings) -> dict[str, Any]:
    """The settings that were given, as `section.key`."""
    return flat(settings.model_dump(mode="json", exclude_unset=True))


def resolved(settings: Settings, network: NetworkConfig, recipe: Recipe) -> dict[str, dict[str, Any]]:
    """Every setting by section, with the defaults filled in, and the values of the model that was really used."""
    sections = settings.model_dump(mode="json")
    for section, filled in (("model", network), ("train", recipe)):
        sections[section] |= {
            key: value for key, value in dataclasses.asdict(filled).items() if key in sections[section]
        }
    return sections


def flat(values: Mapping[str, Any]) -> dict[str, Any]:
    """Sections' values as `section.key`."""
    by_key = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            by_key |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            by_key[key] = value
    return by_key


def _with_absolute_paths(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    absolute = dict(values)
    for key, value in values.items():
        if key in PATHS | MODELS and isinstance(value, str | Path) and value:
            path = folder / Path(value).expanduser()
            if key in PATHS or path.exists():
                absolute[key] = str(path)
    return absolute


def _validated(values: dict[str, Any]) -> tuple[Settings | None, list[str]]:
    """The settings, or else all that is wrong with them."""
    nested: dict[str, dict[str, Any]] = {}
    problems = []
    for key, value in values.items():
        if key not in TYPES:
            close = difflib.get_close_matches(key, TYPES, 1)
            problems.append(f"unknown setting {key}" + (f"; did you mean {close[0]}?" if close else ""))
        elif value not in ("", None):
            section, name = key.split(".")
            try:
                value = LISTS[key](value) if key in LISTS and isinstance(value, str) else value
            except ValueError as error:
                problems.append(f"{key}: {error}")
            nested.setdefault(section, {})[name] = value
    try:
        settings = Settings.model_validate(nested)
    except ValidationError as error:
        # Pydantic's own message quotes the value, which may hold a secret.
        return None, problems + [
            f"{'.'.join(map(str, found['loc'][:2]))}: {found['msg'].removeprefix('Value error, ')}"
            for found in error.errors()
        ]
    return None if problems else settings, problems
