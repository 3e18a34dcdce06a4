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

# The settings that name a file or a folder.
PATHS = {f"dataset.{name}" for name in ("train", "val", "test", "videos", "features", "subtitles", "corpus")}
PATHS |= {"language.prompts", "language.vllm", "evaluation.variants", "prior.bank", "prior.folder"}
# The settings that name a model, either on the hub or by its path.
MODELS = {"prior.model", "prior.image_model", "prior.svd_model", "prior.adapter", "language.model"}
MODELS |= {"encoder.model", "encoder.sentence_model", "encoder.speech_model", "model.checkpoint"}
# Every setting, as `section.key`, with its type.
TYPES = {
    f"{section}.{key}": field.annotation
    for section in Settings.model_fields
    for key, field in get_type_hints(Settings)[section].model_fields.items()
}


def load_settings(config: str | Path, overrides: Overrides = ()) -> Settings:
    """`config` is a file or the name of a shipped config. Paths in `overrides` are relative to the current folder."""
    file, base_folder = _locate(config)
    try:
        sections = tomllib.loads(read_text(file, 2**20))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{file}: {error}") from error
    from_file = _with_absolute_paths(flat(sections), base_folder)
    settings, problems = _validated(from_file | parse_overrides(overrides))
    if settings is None:
        _, problems_of_file = _validated(from_file)
        origin = config if problems[0] in problems_of_file else "--set"
        raise UserError(f"{origin}: {problems[0]}")
    return settings


def _locate(config: str | Path) -> tuple[Path, Path]:
    """The config's file, and the folder to which its paths are relative."""
    file = Path(config).expanduser()
    if file.is_file():
        return file, file.absolute().parent
    shipped = _shipped()
    if str(config) not in shipped:
        raise UserError(f"{config}: no such file; the shipped configs are {', '.join(sorted(shipped))}")
    data_folder = Path(os.environ.get("MAMBA_VMR_DATA", "data")).expanduser().absolute()
    return shipped[str(config)], data_folder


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
    """The settings with `/` for each path, so that they stay the same when the files are moved."""
    given = stated(settings)
    path_keys = [key for key in PATHS | MODELS if Path(given.get(key) or "").is_absolute()]
    return override(settings, dict.fromkeys(path_keys, "/"))


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return _with_absolute_paths(flat(overrides), Path.cwd())
    values = {}
    for item in overrides:
        if "=" not in item:
            raise UserError(f"--set {item}: write it as section.key=value")
        key, text = (part.strip() for part in item.split("=", 1))
        values[key] = _parse_value(key, text)
    return _with_absolute_paths(values, Path.cwd())


def _parse_value(key: str, text: str) -> Any:
    """As TOML if it is valid there. A setting that takes text keeps `2024` or `true` as text."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
    takes_text = TYPES.get(key) in (str, str | None, Path | None)
    if takes_text and not isinstance(value, str):
        return text
    return value


def stated(settings: Settings) -> dict[str, Any]:
    """The settings that were given, as `section.key`."""
    return flat(settings.model_dump(mode="json", exclude_unset=True))


def resolved(settings: Settings, network: NetworkConfig, recipe: Recipe) -> dict[str, dict[str, Any]]:
    """Every setting by section, with the defaults filled in, and the values of the model that was really used."""
    sections = settings.model_dump(mode="json")
    for section, used in (("model", network), ("train", recipe)):
        for key, value in dataclasses.asdict(used).items():
            if key in sections[section]:
                sections[section][key] = value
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
    """The settings, or else all that is wrong with them. An empty value leaves a setting at its default."""
    sections: dict[str, dict[str, Any]] = {}
    problems = []
    for key, value in values.items():
        if key not in TYPES:
            problems.append(_unknown_setting(key))
            continue
        if value in ("", None):
            continue
        try:
            value = _split_if_list(key, value)
        except ValueError as error:
            problems.append(f"{key}: {error}")
        section, name = key.split(".")
        sections.setdefault(section, {})[name] = value

    try:
        settings = Settings.model_validate(sections)
    except ValidationError as error:
        return None, problems + _messages(error)
    if problems:
        return None, problems
    return settings, []


def _unknown_setting(key: str) -> str:
    similar = difflib.get_close_matches(key, TYPES, 1)
    hint = f"; did you mean {similar[0]}?" if similar else ""
    return f"unknown setting {key}{hint}"


def _split_if_list(key: str, value: Any) -> Any:
    """A list may be given as plain text, such as `val,test`."""
    if not isinstance(value, str):
        return value
    if key == "language.vllm_args":
        return shlex.split(value)
    if get_origin(TYPES[key]) is tuple:
        return re.findall(r"[^\s,\[\]]+", value)
    return value


def _messages(error: ValidationError) -> list[str]:
    """One for each invalid setting. Pydantic's own message quotes the value, which may hold a secret."""
    messages = []
    for detail in error.errors():
        key = ".".join(str(part) for part in detail["loc"][:2])
        reason = detail["msg"].removeprefix("Value error, ")
        messages.append(f"{key}: {reason}")
    return messages
