"""The Python names that the manual documents."""

import dataclasses
import inspect
import typing
from pkgutil import resolve_name

import pytest

import chimpbench

RESULT_ATTRIBUTES = {
    "train": ["out", "metrics", "failed"],
    "evaluate": ["out", "metrics", "failed"],
    "sweep": ["out", "results", "failed"],
    "evaluate_each": ["out", "results", "failed"],
    "demo": ["out", "results", "failed"],
    "predict": ["out", "failed"],
    "autolabel": ["out", "failed"],
    "embed": ["out", "failed"],
    "search": ["out", "failed"],
    "propose": ["out", "failed"],
    "track": ["out", "failed"],
    "render": ["out", "failed"],
    "analyze": ["out"],
    "calibrate": ["out", "tables"],
    "measure_agreement": ["out", "table"],
    "compose": ["out"],
    "check": ["failed"],
    "import_annotations": ["failed"],
    "export": [],
    "make_report": [],
}
DOCUMENTED_CALLABLES = [
    "chimpbench.errors:InputError",
    "chimpbench.study.tables:Study.load",
    "chimpbench.synthetic.generate:generate_study",
    "chimpbench.formats.source:Source.own_recording",
    "chimpbench.formats.source:Source.event",
    "chimpbench.formats.source:Source.review",
    "chimpbench.formats.lines:first_line",
    "chimpbench.formats.lines:lines_of",
]


@pytest.mark.parametrize(("name", "attributes"), RESULT_ATTRIBUTES.items())
def test_command_function_keeps_signature_and_result_attributes(name, attributes):
    function = getattr(chimpbench, name)
    kinds = [parameter.kind.name for parameter in inspect.signature(function).parameters.values()]
    assert kinds[0] == "VAR_POSITIONAL"
    assert kinds[-1] == "VAR_KEYWORD"
    assert "config_dir" in inspect.signature(function).parameters
    result_type = typing.get_type_hints(function)["return"]
    assert set(attributes) <= {*dir(result_type), *result_type.__annotations__}


@pytest.mark.parametrize("name", DOCUMENTED_CALLABLES)
def test_documented_name_exists(name):
    assert callable(resolve_name(name))


def test_study_has_documented_tables():
    names = {field.name for field in dataclasses.fields(resolve_name("chimpbench.study.tables:Study"))}
    assert {"recordings", "events", "boxes", "reviewed", "tracks"} <= names


def test_synthetic_study_has_documented_parameters():
    parameters = inspect.signature(resolve_name("chimpbench.synthetic.generate:generate_study")).parameters
    assert {"seed", "recordings_per_year", "seconds"} <= set(parameters)
