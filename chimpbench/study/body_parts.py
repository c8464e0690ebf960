"""The mapping from body part labels to the labels of whole animals."""

import re
from collections.abc import Collection, Sequence

from chimpbench.errors import InputError, format_values

ANY_ANIMAL = ""
# The labels of a pretrained detector.
ANIMAL_LABEL = "animal"
PERSON_LABEL = "person"
DEFAULT_BODY_PARTS = ("head", "face", "arm", "leg", "body")


def map_parts_to_species(labels: Collection[str], parts: str | Sequence[str] | None) -> dict[str, str]:
    """Return the species label, or `ANY_ANIMAL`, for each of `labels` that is a body part.

    If every label is a body part, as from a face detector, the result is empty.

    Args:
        labels: The box labels.
        parts: Names such as `head`, which also matches `gorilla_head`, or pairs such as `snout=bear`.
            None selects `DEFAULT_BODY_PARTS`.
    """
    if parts is None:
        parts = DEFAULT_BODY_PARTS
    elif isinstance(parts, str):
        parts = [parts]
    part_names = {part.casefold() for part in parts if "=" not in part}
    species_by_part = {}
    for label in labels:
        *prefix, suffix = re.split(r"[ _-]+(?=[^ _-]*$)", label)
        if suffix.casefold() in part_names:
            species_by_part[label] = prefix[0] if prefix and prefix[0] in labels else ANY_ANIMAL
    for pair in parts:
        part, separator, species = pair.partition("=")
        if not separator:
            continue
        if unknown_labels := {part, species} - set(labels):
            raise InputError(
                f"parts: no box is labelled {format_values(sorted(unknown_labels))}. "
                f"The box labels are {format_values(sorted(labels))}."
            )
        species_by_part[part] = species
    return {} if set(species_by_part) >= set(labels) else species_by_part
