"""`chimpbench review`."""

import getpass
import webbrowser
from contextlib import suppress
from datetime import date
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.constraints import AbsolutePath, Channel, NonNegativeFloat, PositiveInt, Text
from chimpbench.config.overrides import Override
from chimpbench.config.schemas import CommandConfig
from chimpbench.console import print_result
from chimpbench.errors import InputError, format_values
from chimpbench.study.detections import get_model_metadata, load_detection_tables
from chimpbench.verification.clips import ClipBuilder
from chimpbench.verification.ordering import Order, QueueSettings
from chimpbench.verification.server import ReviewServer
from chimpbench.verification.session import ReviewSession
from chimpbench.verification.store import ReviewStore


def _parse_day(value: object) -> date:
    try:
        return date.fromisoformat(str(value))
    except ValueError:
        raise ValueError("use a date such as 2013-01-31") from None


def _require_band(frequencies: list[float]) -> list[float]:
    if len(frequencies) != 2 or frequencies[0] >= frequencies[1]:
        raise ValueError("use the lowest and the highest frequency in Hz, as in [100,2000]")
    return frequencies


Day = Annotated[date, BeforeValidator(_parse_day)]


class ReviewConfig(CommandConfig):
    """The config of `review`."""

    input_path: AbsolutePath = Field(validation_alias="input")
    output_directory: AbsolutePath = Field(validation_alias="out")
    reviewer: Text | None
    order: Order
    label: Text | None
    site: Text | None
    first_day: Day | None
    last_day: Day | None
    sample_size: PositiveInt
    context_seconds: float | None = Field(ge=0, le=60, validation_alias="context")
    max_seconds: float = Field(ge=0.1, le=300, validation_alias="max_length")
    band_hz: Annotated[list[NonNegativeFloat], AfterValidator(_require_band)] | None = Field(
        validation_alias="band"
    )
    channel: Channel | None
    port: int | None = Field(ge=1, le=65535)
    opens_browser: bool = Field(validation_alias="browser")
    waits: bool = Field(validation_alias="wait")


def review(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> ReviewServer:
    """Serve a page on which detections are verified, until Ctrl+C. See `chimpbench review --help`."""
    config = load_config("review", ReviewConfig, overrides, keywords, config_dir)
    session = _create_session(config)
    settings = QueueSettings(**config.model_dump(include=set(QueueSettings.model_fields)))
    _check_filters(session, settings)
    server = ReviewServer(session, settings, config.port or 0)
    print_result(f"Review {len(session.detections):,} detections at {server.url}")
    if config.opens_browser:
        webbrowser.open(server.url)
    if config.waits:
        print_result(f"Each decision is saved at once in {server.out}. Press Ctrl+C to stop.")
        with suppress(KeyboardInterrupt):
            server.wait_until_closed()
        server.close()
        counts = [f"{count:,} {verdict}" for verdict, count in session.count_decisions().items()]
        print_result(f"{server.out} has {', '.join(counts) or 'no decisions'}.")
    return server


def _create_session(config: ReviewConfig) -> ReviewSession:
    prediction = load_detection_tables(config.input_path, config.media_root)
    metadata = get_model_metadata(prediction)
    band_hz = config.band_hz or metadata.get("band_hz")
    clip_builder = ClipBuilder(
        prediction,
        band_hz=(band_hz[0], band_hz[1]) if band_hz else None,
        channel=config.channel or metadata.get("channel") or "mix",
        context_seconds=config.context_seconds,
        max_seconds=config.max_seconds,
    )
    store = ReviewStore(prediction, config.output_directory)
    return ReviewSession(
        prediction, store, clip_builder, config.reviewer or getpass.getuser(), config.sample_size
    )


def _check_filters(session: ReviewSession, settings: QueueSettings) -> None:
    description = session.describe_session()
    for key, value, known_values in (
        ("label", settings.label, description["classes"]),
        ("site", settings.site, description["sites"]),
    ):
        if value and value not in known_values:
            raise InputError(f"{key}={value}: the prediction has {format_values(known_values) or 'none'}.")
    if (settings.first_day or settings.last_day) and not description["has_dates"]:
        raise InputError(
            f"first_day= and last_day= need recorded_at in {session.prediction.describe_table('recordings')}."
        )
