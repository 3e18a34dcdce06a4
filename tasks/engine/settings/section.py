"""What the sections of a config have in common."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ....base.parts import is_part

Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0)]


def one_of(*names: str) -> AfterValidator:
    def check(name: str) -> str:
        if name not in names and not is_part(name):
            raise ValueError(f"give one of {', '.join(names)}, or your own class as package.module:Class")
        return name

    return AfterValidator(check)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
