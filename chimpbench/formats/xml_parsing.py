"""XML parsing with size limits, without entity expansion, and with line numbers."""

from pathlib import Path
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from chimpbench.errors import InputError
from chimpbench.files import read_text

MAX_XML_BYTES = 2**28
MAX_XML_DEPTH = 100

_LINE_ATTRIBUTE = "#line"  # no real attribute can have this name


def read_xml(path: Path, encoding: str = "utf-8") -> Element:
    """Return the root element. With the default `encoding`, the file's XML declaration takes precedence."""
    if path.stat().st_size > MAX_XML_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_XML_BYTES >> 20} MB for XML. Split it.")
    parser = expat.ParserCreate()
    builder = TreeBuilder()
    depth = 0

    def raise_error(reason: str) -> NoReturn:
        raise InputError(f"{path} line {parser.CurrentLineNumber}: {reason}") from None

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth += 1
        if depth > MAX_XML_DEPTH:
            raise_error(f"the XML is nested more than {MAX_XML_DEPTH} deep.")
        builder.start(tag, attributes | {_LINE_ATTRIBUTE: str(parser.CurrentLineNumber)})

    def close_element(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    parser.StartElementHandler = start_element
    parser.EndElementHandler = close_element
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = lambda *_: raise_error("XML that declares entities is not read. Remove them.")
    parser.SkippedEntityHandler = lambda name, _: raise_error(f"the entity &{name}; is not defined.")
    try:
        parser.Parse(path.read_bytes() if encoding == "utf-8" else read_text(path, encoding), True)
    except expat.ExpatError as error:
        reason = expat.ErrorString(error.code)
        hint = "Does it need encoding=?" if "invalid token" in str(reason) else "Is the file cut off?"
        raise_error(f"not valid XML ({reason}). {hint}")
    except (LookupError, ValueError):
        raise_error("the XML declares an encoding that needs to be named with encoding=.")
    return builder.close()


def get_element_line(element: Element) -> int:
    """Return the line number on which an element from `read_xml` starts."""
    return int(element.attrib[_LINE_ATTRIBUTE])


def get_child_text(element: Element, path: str) -> str:
    """Return the stripped text of the descendant at `path`, or "" if there is none."""
    return (element.findtext(path) or "").strip()
