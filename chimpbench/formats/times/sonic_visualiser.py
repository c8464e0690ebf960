"""Annotation layers exported from Sonic Visualiser."""

from chimpbench.errors import InputError
from chimpbench.formats.records import Attributes
from chimpbench.formats.source import Source
from chimpbench.formats.xml_parsing import get_element_line

SUFFIXES = frozenset({".svl", ".xml"})


def recognises(source: Source) -> bool:
    """Return whether the suffix is `.svl` or the root element is `sv`."""
    return source.suffix == ".svl" or source.xml.tag == "sv"


def read(source: Source) -> None:
    """Read instants, regions and boxes, whose times are in samples."""
    source.require_format(source.xml.tag == "sv", "a Sonic Visualiser layer")
    models = list(source.xml.iter("model"))
    audio_file = next((model.get("file") for model in models if model.get("type") == "wavefile"), None)
    recording = source.resolve_recording(audio_file) if audio_file else source.own_recording()
    models_by_dataset = {model.get("dataset"): model for model in models}
    for dataset in source.xml.iter("dataset"):
        source.location = get_element_line(dataset)
        model = models_by_dataset[dataset.attrib["id"]]
        sample_rate = float(model.attrib["sampleRate"])
        if not sample_rate > 0:
            raise InputError(f"{source}: the layer's sampleRate is {sample_rate:g}, but must be positive.")
        for point in dataset.iter("point"):
            source.location = get_element_line(point)
            start_sample = float(point.attrib["frame"])
            end_sample = start_sample + float(point.get("duration", 0))
            attributes: Attributes = {}
            if model.get("units") == "Hz" and "extent" in point.attrib:
                low_hz = float(point.attrib["value"])
                attributes = {"low_hz": low_hz, "high_hz": round(low_hz + float(point.attrib["extent"]), 6)}
            label = point.get("label", "").strip()
            source.event(recording, start_sample / sample_rate, end_sample / sample_rate, label, attributes)
    source.review(recording)
