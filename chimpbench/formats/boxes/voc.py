"""Pascal VOC XML, one file per image."""

from chimpbench.formats import shapes
from chimpbench.formats.boxes.unknowns import add_object, skip_object
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import parse_decimal
from chimpbench.formats.xml_parsing import get_child_text, get_element_line

SUFFIXES = frozenset({".xml"})


def recognises(source: Source) -> bool:
    """Return whether the root element is `annotation`."""
    return source.xml.tag == "annotation"


def read(source: Source) -> None:
    """Read objects and their parts, with the coordinates as written. `difficult` ones are ignore regions."""
    source.require_format(recognises(source), "a Pascal VOC file")
    root = source.xml
    # Images are often renamed together with their XML files, whose `filename` is then stale.
    recording = source.resolve_recording(
        source.path.stem, get_child_text(root, "filename") or source.path.stem, still=True
    )
    source.set_declared_size(
        recording, get_child_text(root, "size/width"), get_child_text(root, "size/height")
    )
    for element in (*root.iter("object"), *root.iter("part")):
        source.location = get_element_line(element)
        label = get_child_text(element, "name")
        if element.find("bndbox") is None:
            skip_object(source, recording, "it has no box", label)
            continue
        coordinates = [
            parse_decimal(get_child_text(element, f"bndbox/{tag}"))
            for tag in ("xmin", "ymin", "xmax", "ymax")
        ]
        flags = {name: "true" for name in ("difficult", "truncated") if get_child_text(element, name) == "1"}
        add_object(source, recording, shapes.compute_bounding_box(coordinates), label, flags)
    source.review(recording)
