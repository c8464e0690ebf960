"""Heuristics that infer a column's contents from its name."""

import re
from collections.abc import Iterable

FILE_NAMES = (
    "file,file name,file path,path,media file,sound file,sound files,audio file,video file,recording,"
    "recording id,video,video name,media,audio"
).split(",")
# A table of timed events can use these for something else, such as the clip that was cut for each event.
RECORDING_FILE_NAMES = FILE_NAMES + (
    "fname,clip,clip name,clip file,clip path,clip id,image,image name,image file,image path,image id,photo,"
    "picture,video path,video id,audio path,audio id,recording name,file id"
).split(",")
LABEL_NAMES = ("label", "behaviour", "behavior", "call type", "class", "annotation")
ANNOTATOR_NAMES = (
    *("annotator", "coder", "observer", "experimenter", "rater", "scorer"),
    *("annotator id", "coder id", "observer id", "annotated by", "coded by"),
)

_LABEL_WORDS = frozenset(
    """
    act action activity annotation behavior behaviour call category class classification event gesture label
    phase signal song sound species syllable tag taxon type vocalisation vocalization
    """.split()
)
_LABEL_QUALIFIERS = frozenset({"behavioral", "behavioural", "code", "common", "name", "scientific"})
_OTHER_LABEL_NAMES = frozenset({"code", "common name", "scientific name"})
_METADATA_WORDS = frozenset(
    """
    age annotator camera certainty channel coder comment confidence date day description distance duration
    experimenter file habitat length location month note observation observer path quality rater recorder
    remark score scorer sex site station time timestamp unnamed weather year
    """.split()
)
# A number, a date or a time of day.
_MEASUREMENT = re.compile(r"[-+]?[.,]?\d[-+\d.,:/ eET]*Z?|NA|NaN|")


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a name such as `Start (ms)`, `start_ms` or `startMs`."""
    name = re.sub(r"['\u2019]s\b", "", name)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+", name.lower())


def is_label_name(name: str) -> bool:
    """Return whether `name` is typical of a label column, such as `Sound type`."""
    words = split_words(name)
    nouns = [word for word in words if word not in _LABEL_QUALIFIERS]
    if not nouns:
        return " ".join(words) in _OTHER_LABEL_NAMES
    return all(_has_word(_LABEL_WORDS, word) for word in nouns)


def is_metadata_name(name: str) -> bool:
    """Return whether `name` is typical of a metadata column, such as `Notes` or `Call quality`."""
    return any(_has_word(_METADATA_WORDS, word) for word in split_words(name))


def is_measurement(cells: Iterable[str]) -> bool:
    """Return whether every cell is a number, a date, a time or a missing value."""
    return all(map(_MEASUREMENT.fullmatch, cells))


def _has_word(vocabulary: frozenset[str], word: str) -> bool:
    return word in vocabulary or word.removesuffix("s") in vocabulary
