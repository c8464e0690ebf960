"""One-line definitions of the terms in a report, for readers who do not work in machine learning."""

from collections.abc import Collection, Sequence

from chimpbench.metrics.calls import FRAME_LEVEL
from chimpbench.report.runs import Run
from chimpbench.report.table_rendering import ReportTable

# By level: what precision and recall count, and what a false alarm is.
UNITS = {FRAME_LEVEL: "time", "scene": "time", "track": "time", "recording": "recordings"}
FALSE_ALARM_DEFINITIONS = {
    "scene": "Predicted events that overlap no annotated event of their class, per hour that was reviewed.",
    "track": "Predicted events that overlap no annotated event of their class and animal, per reviewed hour "
    "of one animal in view.",
    FRAME_LEVEL: "Predicted calls that overlap no annotated call of their type (for all classes, of any "
    "type), per hour that was reviewed.",
    "recording": "Recordings that are given a class which they do not have, per hour of recordings.",
}


def get_summary_definitions(
    metrics: Collection[str], runs: Sequence[Run], has_intervals: bool
) -> dict[str, str]:
    """Return the definitions, by term, that a table of these `metrics` of `runs` needs."""
    definitions = {}
    if "ap" in metrics:
        definitions["AP"] = (
            "Average precision, the share of detections that are right, averaged over thresholds. 1 is "
            "perfect, and guessing scores the share of the data that has the class."
        )
    if "ap50" in metrics:
        definitions["AP at IoU 0.5"] = (
            "Average precision, the share of boxes that are right, averaged over thresholds. A box is right "
            "if it and an annotated one share half of the area that they cover."
        )
    collars = {run.record["identity"].get("collar") for run in runs}
    if "ap_no_collar" in metrics and any(collars):
        duration = f"{collars.pop():g} s" if len(collars) == 1 else "moments"
        definitions["Collar"] = (
            f"The {duration} just before and after each annotated event, where observers disagree too. The "
            'model is neither right nor wrong there, except in "AP, no collar".'
        )
    if "f1" in metrics or "f1_macro" in metrics:
        definitions["F1"] = "A balance of precision and recall at the threshold: 1 only if both are perfect."
    if "balanced_accuracy" in metrics:
        definitions["Balanced accuracy"] = (
            "The share of each class's recordings that get the right label, averaged so that a rare class "
            "counts as much as a common one."
        )
    if has_intervals:
        definitions["95% interval"] = (
            "The range in brackets, where the score on many more recordings like these would probably lie. "
            "Other sites or years may fall outside it."
        )
    return definitions


def get_threshold_definitions(level: str | None, table: ReportTable) -> dict[str, str]:
    """Return the definitions, by term, of the columns of `table`, which is from `build_threshold_table`."""
    unit = UNITS.get(level or "", "data")
    definitions = {
        "threshold": "The score from which the model reports a class. A higher one gives fewer false alarms "
        "and more misses. Training chooses it on validation data.",
        "precision": f"Of the {unit} in which the model reports a class, the share where it was annotated.",
        "recall": f"Of the {unit} in which a class was annotated, the share where the model reports it.",
        "event precision": "The share of predicted calls whose onset matches an annotated call's.",
        "event recall": "The share of annotated calls whose onset matches a predicted call's.",
        "box precision": "The share of predicted boxes that match an annotated one.",
        "box recall": "The share of annotated boxes that the model finds.",
        "false alarms per hour": FALSE_ALARM_DEFINITIONS.get(level or "", FALSE_ALARM_DEFINITIONS["scene"]),
        "false alarms per image": "Predicted boxes that match no annotated box of their class, per "
        "annotated image or video frame.",
    }
    return {name.capitalize(): text for name in table.header if (text := definitions.get(name))}
