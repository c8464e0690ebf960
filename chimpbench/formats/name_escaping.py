"""Reversible escaping of the characters that some file systems reject in a file name."""

import re
from urllib.parse import unquote

from chimpbench.files import hash_json

MAX_NAME_BYTES = 120
_UNSAFE = re.compile(r'^\.+|[<>:"|?*\x00-\x1f]')
_CONTROL = re.compile(r"[\x00-\x1f]")
_ESCAPED = re.compile(r"%(?:[01][0-9a-f]|2[2ae]|3[acef]|7c)", re.IGNORECASE)


def escape_path(path: str) -> str:
    """Percent-encode the unsafe characters of each component: `10:00.wav` becomes `10%3A00.wav`."""
    return "/".join(_UNSAFE.sub(_encode_match, component) for component in path.split("/"))


def escape_file_name(text: str) -> str:
    """Return any text, such as a label, as one short component of a path."""
    name = escape_path(text.replace("/", "%2F").replace("\\", "%5C"))
    is_short = len(name.encode(errors="replace")) <= MAX_NAME_BYTES
    return name if is_short else f"{name[: MAX_NAME_BYTES // 4]}-{hash_json(text)[:6]}"


def escape_control_characters(path: str) -> str:
    """Percent-encode only the characters that a table cell or an XML attribute cannot hold."""
    return _CONTROL.sub(_encode_match, path)


def unescape_path(path: str) -> str:
    """Invert both escaping functions. Other percent signs are left as they are."""
    return _ESCAPED.sub(lambda match: unquote(match[0]), path) if "%" in path else path


def replace_with_underscores(file_name: str) -> str:
    """Return `file_name` as previous releases escaped it in exports, which must still be importable."""
    return _UNSAFE.sub("_", file_name)


def _encode_match(match: re.Match[str]) -> str:
    return "".join(f"%{ord(character):02X}" for character in match[0])
