"""Constrained types for constructor parameters and config schemas, and the decorator that enforces them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, validate_call, with_config

CallableT = TypeVar("CallableT", bound=Callable[..., Any])

# Strict, so that `true` is not a count and `"2"` is not a number. Deferred, so that imports stay fast.
VALIDATION_CONFIG = ConfigDict(
    strict=True, allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True
)


# For the `TypedDict` of a constructor's `**kwargs`. Other keys reach the base class, which rejects them.
forwarded_arguments = with_config(VALIDATION_CONFIG | {"extra": "allow"})


def validate_arguments(function: CallableT) -> CallableT:
    """Check each call of `function` against its annotations. Raises `pydantic.ValidationError`."""
    return validate_call(config=VALIDATION_CONFIG)(function)


def to_absolute_path(value: object) -> Path:
    """Return `value` as an absolute path. A shell does not expand the `~` in `key=~/directory`."""
    return Path(str(value)).expanduser().resolve()


def to_string_list(value: object) -> list[str]:
    """Return null, one name or a list of names as a list."""
    if value is None:
        return []
    return [str(item) for item in (value if isinstance(value, list) else [value])]


def parse_image_size(value: object) -> tuple[int, int]:
    """Return `1920x1080` as (width, height)."""
    match = re.fullmatch(r"([1-9]\d*)[xX]([1-9]\d*)", str(value))
    if match is None:
        raise ValueError("use the width and height in pixels, as in 1920x1080")
    return int(match[1]), int(match[2])


Probability = Annotated[float, Field(ge=0, le=1)]
PositiveFloat = Annotated[float, Field(gt=0)]
NonNegativeFloat = Annotated[float, Field(ge=0)]
PositiveInt = Annotated[int, Field(ge=1)]
NonNegativeInt = Annotated[int, Field(ge=0)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
# The mean of all channels, or one channel, numbered from 1.
Channel = Literal["mix"] | PositiveInt

AbsolutePath = Annotated[Path, BeforeValidator(to_absolute_path)]
Text = Annotated[str, BeforeValidator(str)]
Names = Annotated[list[str], BeforeValidator(to_string_list)]
ImageSize = Annotated[tuple[int, int], BeforeValidator(parse_image_size)]
# An empty value, as in `media=`, is null and not the working directory.
OptionalPath = Annotated[AbsolutePath | None, BeforeValidator(lambda value: None if value == "" else value)]
