"""Exporting detections as a Camtrap DP 1.0 package."""

import math
import mimetypes
import re
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from chimpbench.box_ops import XYXY_COLUMNS
from chimpbench.config.constraints import Text
from chimpbench.config.schemas import Schema
from chimpbench.errors import InputError, TableError, format_values
from chimpbench.files import hash_json, read_json_object, write_json
from chimpbench.formats.exporting import compute_relative_names
from chimpbench.formats.media_properties import MediaProperties
from chimpbench.formats.start_time import parse_timezone_option
from chimpbench.media.container import AUDIO_SUFFIXES, is_still
from chimpbench.study.body_parts import ANIMAL_LABEL, PERSON_LABEL
from chimpbench.study.csv_io import CsvTable, write_csv
from chimpbench.study.decisions import CONFIRMING_VERDICTS
from chimpbench.study.deployments import COORDINATE_LIMITS, read_coordinates, require_listed_sites
from chimpbench.study.detections import get_model_metadata
from chimpbench.study.survey import Survey, find_periods

DESCRIPTOR_FILE = "datapackage.json"
STANDARD_URL = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2"
# The standard requires every column, in this order.
TABLE_COLUMNS = {
    "deployments": (
        "deploymentID locationID locationName latitude longitude coordinateUncertainty deploymentStart "
        "deploymentEnd setupBy cameraID cameraModel cameraDelay cameraHeight cameraDepth cameraTilt "
        "cameraHeading detectionDistance timestampIssues baitUse featureType habitat deploymentGroups "
        "deploymentTags deploymentComments"
    ).split(),
    "media": (
        "mediaID deploymentID captureMethod timestamp filePath filePublic fileName fileMediatype exifData "
        "favorite mediaComments"
    ).split(),
    "observations": (
        "observationID deploymentID mediaID eventID eventStart eventEnd observationLevel observationType "
        "cameraSetupType scientificName count lifeStage sex behavior individualID individualPositionRadius "
        "individualPositionAngle individualSpeed bboxX bboxY bboxWidth bboxHeight classificationMethod "
        "classifiedBy classificationTimestamp classificationProbability observationTags observationComments"
    ).split(),
}
OBSERVATION_TYPES = {PERSON_LABEL: "human", "human": "human", "vehicle": "vehicle"}
LABEL_AS_SPECIES = "label"
SamplingDesign = Literal[
    "simpleRandom", "systematicRandom", "clusteredRandom", "experimental", "targeted", "opportunistic"
]

Row = dict[str, Any]


class CamtrapOptions(Schema):
    """The `camtrap` node of `export`."""

    title: Text | None
    contact: Text | None
    sampling_design: SamplingDesign | None
    capture_method: Literal["activityDetection", "timeLapse"]
    species: Text | None
    timezone: Text | None


class CamtrapPackage:
    """The tables of a survey. Raises InputError if it lacks something that the standard requires.

    Args:
        survey: The detections.
        options: What a study does not record.
        deployments: From `read_deployments`. Without it, each site is one deployment.

    Attributes:
        warnings: What was left out.
    """

    def __init__(self, survey: Survey, options: CamtrapOptions, deployments: pd.DataFrame | None) -> None:
        required_names = [
            name for name in ("title", "contact", "sampling_design") if not getattr(options, name)
        ]
        if required_names:
            keys = " ".join(f"camtrap.{name}=..." for name in required_names)
            raise InputError(f"Camtrap DP requires {keys} See `chimpbench export --help`.")
        self._survey = survey
        self._options = options
        self.warnings = survey.list_warnings()
        recordings = survey.list_recording_periods()
        self._timezone = parse_timezone_option("camtrap.timezone", options.timezone)
        timestamps = survey.recordings["timestamp"]
        self._starts = {file: self._set_timezone(start, start.tzinfo) for file, start in timestamps.items()}
        self._deployments = self._fill_deployments(recordings, deployments)
        deployment_ids = find_periods(recordings, self._deployments, "site")
        if outside_count := deployment_ids.isna().sum():
            self.warnings.append(
                f"{outside_count:,} recordings start outside every deployment, and are left out."
            )
        self._recordings = recordings.assign(deployment=deployment_ids).dropna(subset="deployment")
        if self._recordings.empty:
            raise InputError("No recording starts within its site's row of deployments=. Correct the dates.")

    def write_files(self, directory: Path, output_directory: Path) -> None:
        """Write the package to the staging `directory` of `output_directory`."""
        rows = {
            "deployments": self._iter_deployments(),
            "media": self._iter_media(),
            "observations": self._iter_observations(),
        }
        tables = {name: pd.DataFrame(rows[name], columns=TABLE_COLUMNS[name], dtype=object) for name in rows}
        observations = tables["observations"]
        observations["observationID"] = [f"o{index + 1}" for index in range(len(observations))]
        for name, table in tables.items():
            write_csv(directory / f"{name}.csv", table)
        # With the earlier time, repeating an export changes no file.
        created = read_json_object(output_directory / DESCRIPTOR_FILE).get("created")
        created = created or datetime.now(UTC).isoformat(timespec="seconds")
        write_json(directory / DESCRIPTOR_FILE, self._describe_package(observations, created))

    def _set_timezone(self, timestamp: pd.Timestamp, timezone: tzinfo | None) -> pd.Timestamp:
        if (timezone := timezone or self._timezone) is None:
            raise InputError(
                f"Camtrap DP requires a UTC offset, and {timestamp} has none. Add camtrap.timezone=, "
                "such as Africa/Conakry."
            )
        return pd.Timestamp(timestamp.to_pydatetime(warn=False).replace(tzinfo=timezone))

    def _fill_deployments(self, recordings: pd.DataFrame, deployments: pd.DataFrame | None) -> pd.DataFrame:
        """Return `site`, `start_at`, `end_at` and coordinates, by id. Recordings fill blank times."""
        if deployments is None:
            deployments = self._read_site_coordinates(recordings)
        require_listed_sites(deployments, recordings["site"])
        table = deployments.reindex(columns=["site", "start", "end", *COORDINATE_LIMITS])
        by_site = recordings.groupby("site")
        first_starts = by_site["start_at"].min().dt.floor("s")
        last_ends = by_site["end_at"].max().dt.floor("s") + pd.Timedelta(seconds=1)
        for name, defaults in (("start", first_starts), ("end", last_ends)):
            times = table[name].astype("datetime64[us]")
            table[f"{name}_at"] = times.fillna(
                defaults.reindex(table["site"]).set_axis(table.index)
            ).dt.as_unit("us")
        table = table.dropna(subset=["start_at", "end_at"]).sort_values(["site", "start_at"])
        if (is_overlapping := table["start_at"] < table.groupby("site")["end_at"].shift()).any():
            sites = format_values(table.loc[is_overlapping, "site"].unique())
            raise InputError(
                f"deployments=: the rows of {sites} overlap in time. Give each its own start and end."
            )
        return table.set_axis(table["site"] + "-" + (table.groupby("site").cumcount() + 1).astype(str))

    def _read_site_coordinates(self, recordings: pd.DataFrame) -> pd.DataFrame:
        study = self._survey.study
        hint = "Give deployments= a table of site, latitude and longitude."
        if not all(map(study.has_metadata, COORDINATE_LIMITS)):
            raise InputError(f"Camtrap DP requires each site's coordinates. {hint}")
        cells = pd.DataFrame({name: study.get_metadata(name) for name in COORDINATE_LIMITS})
        csv_table = CsvTable(study.root / "recordings.csv", cells.set_axis(study.recordings.index))
        coordinates = read_coordinates(csv_table).set_axis(cells.index)
        if csv_table.issues:
            raise TableError(csv_table.issues)
        table = (
            recordings[["file", "site"]]
            .join(coordinates, "file")
            .drop(columns="file")
            .dropna()
            .drop_duplicates()
        )
        position_counts = table["site"].value_counts().reindex(recordings["site"].unique())
        if len(sites := position_counts.index[position_counts.ne(1)]):
            raise InputError(f"The site {format_values(sites)} has no coordinates, or several. {hint}")
        return table

    def _iter_deployments(self) -> Iterator[Row]:
        files_by_site = self._recordings.groupby("site")["file"]
        first_files = files_by_site.first()
        last_files = files_by_site.last()
        for deployment_id, row in self._deployments.iterrows():
            times = {}
            for name, column, files in (
                ("start", "deploymentStart", first_files),
                ("end", "deploymentEnd", last_files),
            ):
                timezone = self._timezone or self._starts[files.get(row["site"], files.iloc[0])].tzinfo
                times[column] = _format_timestamp(self._set_timezone(row[f"{name}_at"], timezone))
            has_declared_times = pd.notna(row["start"]) and pd.notna(row["end"])
            yield times | {
                "deploymentID": deployment_id,
                "locationID": row["site"],
                "locationName": row["site"],
                "latitude": row["latitude"],
                "longitude": row["longitude"],
                "deploymentComments": ""
                if has_declared_times
                else "Times are those of the first and last recording.",
            }

    def _iter_media(self) -> Iterator[Row]:
        names = compute_relative_names(self._recordings["file"].tolist())
        media_types = mimetypes.MimeTypes()  # unlike the module's functions, it is the same on every computer
        for file, deployment_id in self._recordings[["file", "deployment"]].to_numpy():
            path = Path(file)
            kind = (
                "image" if is_still(path) else "audio" if path.suffix.lower() in AUDIO_SUFFIXES else "video"
            )
            media_type = media_types.guess_type(f"name{path.suffix}")[0] or ""
            yield {
                "mediaID": _get_media_id(file),
                "deploymentID": deployment_id,
                "captureMethod": self._options.capture_method,
                "timestamp": _format_timestamp(self._starts[file]),
                # The standard forbids ".." anywhere, and "." or "~" at the start.
                "filePath": re.sub(r"^[.~]|(?<=\.)\.", lambda match: f"%{ord(match[0]):X}", names[file]),
                "filePublic": "false",
                "fileName": path.name,
                "fileMediatype": media_type
                if media_type.startswith(kind)
                else f"{kind}/x-{path.suffix[1:].lower()}",
            }

    def _iter_observations(self) -> Iterator[Row]:
        """Yield each recording's observations. One that has none is blank or unclassified."""
        survey = self._survey
        detections = survey.detections.reset_index(drop=True)
        detection_rows = detections.groupby("file").indices
        records = detections.to_dict("records")
        individuals = survey.study.tracks.set_index(["file", "track"])["individual"].to_dict()
        image_boxes = self._group_image_boxes()
        # Only a search for any animal shows that a recording is empty.
        blank_files = set()
        if ANIMAL_LABEL in survey.classes:
            blank_files = set(survey.list_examined_files(ANIMAL_LABEL)) - set(survey.unresolved["file"])
        for file, deployment_id, duration in self._recordings[["file", "deployment", "end"]].to_numpy():
            cells = {
                "deploymentID": deployment_id,
                "mediaID": _get_media_id(file),
                "observationLevel": "media",
            }
            if file not in detection_rows:
                observation_type = "blank" if file in blank_files else "unclassified"
                yield (
                    cells | self._format_interval(file, 0.0, duration) | {"observationType": observation_type}
                )
            for index in detection_rows.get(file, []):
                detection = records[index]
                individual = detection["individual"] or individuals.get((file, detection["track"]), "")
                row = cells | self._describe_detection(detection) | {"individualID": individual}
                for box_cells in image_boxes.get((file, detection["label"])) or [{}]:
                    yield row | box_cells

    def _describe_detection(self, detection: dict[Any, Any]) -> Row:
        file, start, end, label, score = (
            detection[name] for name in ("file", "start", "end", "label", "score")
        )
        observation_type = OBSERVATION_TYPES.get(label.lower(), "animal")
        row = self._format_interval(file, start, end) | {"observationType": observation_type}
        if observation_type == "animal":
            specific_label = "" if label == ANIMAL_LABEL else label
            if self._options.species == LABEL_AS_SPECIES:
                row["scientificName"] = specific_label
            else:
                row |= {"scientificName": self._options.species, "behavior": specific_label}
        if detection["track"]:
            row["count"] = 1
        if end > 0:  # the standard's times are whole seconds
            row["observationTags"] = f"start:{start}|end:{end}"
        if math.isnan(score) or detection.get("verdict") in CONFIRMING_VERDICTS:
            return row | {"classificationMethod": "human", "classifiedBy": detection.get("reviewer")}
        return row | {
            "classificationMethod": "machine",
            "classifiedBy": get_model_metadata(self._survey.study).get("model"),
            "classificationProbability": score if 0 <= score <= 1 else None,
        }

    def _format_interval(self, file: str, start: float, end: float) -> Row:
        start_at, end_at = (self._starts[file] + pd.Timedelta(seconds=seconds) for seconds in (start, end))
        if end > start and end_at.microsecond:
            end_at += pd.Timedelta(seconds=1)
        return {"eventStart": _format_timestamp(start_at), "eventEnd": _format_timestamp(end_at)}

    def _group_image_boxes(self) -> dict[tuple[str, str], list[Row]]:
        """Return the cells of each box of each (image, label), if the image's size can be read."""
        study = self._survey.study
        image_files = {file for file in set(self._survey.detections["file"]) if is_still(Path(file))}
        cells: dict[tuple[str, str], list[Row]] = {}
        for file, boxes in study.select_files(image_files).iter_recordings("boxes", ["label", *XYXY_COLUMNS]):
            if size := MediaProperties(file, study.path(file)).measured_size:
                corners = (boxes[XYXY_COLUMNS].to_numpy() / np.tile(size, 2)).clip(0, 1).round(6)
                for label, (x1, y1, x2, y2) in zip(boxes["label"], corners.tolist(), strict=True):
                    if x2 > x1 and y2 > y1:
                        box = {
                            "bboxX": x1,
                            "bboxY": y1,
                            "bboxWidth": round(x2 - x1, 6),
                            "bboxHeight": round(y2 - y1, 6),
                        }
                        cells.setdefault((file, label), []).append(box | {"count": 1})
        return cells

    def _describe_package(self, observations: pd.DataFrame, created: str) -> dict[str, Any]:
        deployments = self._deployments
        positions = deployments[["longitude", "latitude"]].drop_duplicates().to_numpy().tolist()
        resource = {
            "profile": "tabular-data-resource",
            "format": "csv",
            "mediatype": "text/csv",
            "encoding": "utf-8",
        }
        return {
            "profile": f"{STANDARD_URL}/camtrap-dp-profile.json",
            "created": created,
            "contributors": [{"title": self._options.contact, "role": "contact"}],
            "project": {
                "title": self._options.title,
                "samplingDesign": self._options.sampling_design,
                "captureMethod": [self._options.capture_method],
                "individualAnimals": bool(observations["individualID"].fillna("").ne("").any()),
                "observationLevel": ["media"],
            },
            "spatial": {"type": "MultiPoint", "coordinates": positions},
            "temporal": {
                "start": f"{deployments['start_at'].min():%Y-%m-%d}",
                "end": f"{deployments['end_at'].max():%Y-%m-%d}",
            },
            "taxonomic": [
                {"scientificName": name}
                for name in sorted(set(observations["scientificName"].dropna()) - {""})
            ],
            "resources": [
                {
                    "name": name,
                    "path": f"{name}.csv",
                    **resource,
                    "schema": f"{STANDARD_URL}/{name}-table-schema.json",
                }
                for name in TABLE_COLUMNS
            ],
        }


def _get_media_id(file: str) -> str:
    return f"m{hash_json(file)[:16]}"


def _format_timestamp(timestamp: pd.Timestamp) -> str:
    return timestamp.isoformat(timespec="seconds")
