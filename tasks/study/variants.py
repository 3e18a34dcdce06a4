"""The ablation variants: those in `variants.toml`, and the user's own in `evaluation.variants`."""

import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from ...base.errors import UserError
from ...base.text import read_text
from ..engine.config import override
from ..engine.settings import Settings

FULL = "full"
MEMORY = "memory"
"""Not a build: the memory of a training step against the video's length."""


class Variant(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    group: str
    set: dict[str, Any]
    about: str = ""
    needs: tuple[Literal["training", "subtitles", "render", "frames", "mamba"], ...] = ()


def load_variants(settings: Settings) -> dict[str, Variant]:
    variants = {FULL: Variant(group=FULL, set={}, about="The config as it is")}
    variants |= _read(Path(__file__).with_name("variants.toml"))
    users_file = settings.evaluation.variants
    if users_file is None:
        return variants
    for name, variant in _read(users_file).items():
        if name in (*variants, MEMORY):
            raise UserError(f"{users_file}: variant {name}: that name is taken")
        try:
            override(settings, variant.set)
        except UserError as error:
            raise UserError(f"{users_file}: variant {name}: {error}") from error
        variants[name] = variant
    return variants


def _read(file: Path) -> dict[str, Variant]:
    variants = {}
    try:
        groups = tomllib.loads(read_text(file, 2**20))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{file}: {error}") from error
    for group, members in groups.items():
        for name, values in members.items() if isinstance(members, dict) else [(group, members)]:
            if not isinstance(values, dict) or name == "set":
                raise UserError(f"{file}: write the variant {group} under [GROUP.NAME], with its overrides in `set`")
            try:
                variants[name] = Variant.model_validate(values | {"group": group})
            except ValidationError as error:
                problem = error.errors()[0]
                raise UserError(f"{file}: variant {name}: {problem['loc'][0]}: {problem['msg']}") from error
    return variants
