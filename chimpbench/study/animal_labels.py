"""Comparing a study's species with a detector that knows only `animal`."""

from collections.abc import Collection, Sequence

from chimpbench.console import log_info
from chimpbench.errors import format_values
from chimpbench.study.body_parts import ANIMAL_LABEL, PERSON_LABEL, map_parts_to_species
from chimpbench.study.tables import Study


def merge_species(study: Study, predicted_labels: Collection[str], parts: Sequence[str] | None) -> Study:
    """Return `study` with every species labelled `animal`, if that is the only one in `predicted_labels`."""
    labels = set(study.summarize_boxes()["label"])
    species = sorted(labels - {PERSON_LABEL, *map_parts_to_species(labels, parts)})
    is_generic = ANIMAL_LABEL in predicted_labels and set(species).isdisjoint(predicted_labels)
    if not (is_generic and species):
        return study
    log_info(f"The boxes labelled {format_values(species)} count as {ANIMAL_LABEL!r}.")
    tables = {name: getattr(study, name) for name in ("boxes", "reviewed", "ignore_regions")}
    new_labels = dict.fromkeys(species, ANIMAL_LABEL)
    return study.replace_tables(
        **{name: table.replace({"label": new_labels}) for name, table in tables.items() if table is not None}
    )
