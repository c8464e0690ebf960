"""The columns and constraints of Camtrap DP 1.0.2, as Table Schemas that need no download."""

from chimpbench.formats.camtrap_dp_export import TABLE_COLUMNS

REQUIRED = {"required": True}
PROBABILITY = {"minimum": 0, "maximum": 1}
SIZE = {"minimum": 1e-15, "maximum": 1}
# The columns that the export fills, with their types and constraints.
FIELDS = {
    "deploymentID": ("string", REQUIRED),
    "latitude": ("number", REQUIRED | {"minimum": -90, "maximum": 90}),
    "longitude": ("number", REQUIRED | {"minimum": -180, "maximum": 180}),
    **dict.fromkeys(
        ["deploymentStart", "deploymentEnd", "timestamp", "eventStart", "eventEnd"], ("datetime", REQUIRED)
    ),
    "captureMethod": ("string", {"enum": ["activityDetection", "timeLapse"]}),
    "filePath": ("string", REQUIRED | {"pattern": r"^(?=^[^./~])(^((?!\.{2}).)*$).*$"}),
    "filePublic": ("boolean", REQUIRED),
    "fileMediatype": ("string", REQUIRED | {"pattern": "^(image|video|audio)/.*$"}),
    "observationLevel": ("string", REQUIRED | {"enum": ["media", "event"]}),
    "observationType": (
        "string",
        REQUIRED | {"enum": "animal human vehicle blank unknown unclassified".split()},
    ),
    "count": ("integer", {"minimum": 1}),
    **dict.fromkeys(["bboxX", "bboxY", "classificationProbability"], ("number", PROBABILITY)),
    **dict.fromkeys(["bboxWidth", "bboxHeight"], ("number", SIZE)),
    "classificationMethod": ("string", {"enum": ["human", "machine"]}),
}
PRIMARY_KEYS = {"deployments": "deploymentID", "media": "mediaID", "observations": "observationID"}


def build_table_schema(table_name: str) -> dict:
    fields = []
    for name in TABLE_COLUMNS[table_name]:
        field_type, constraints = FIELDS.get(name, ("string", {}))
        field_format = "%Y-%m-%dT%H:%M:%S%z" if field_type == "datetime" else "default"
        fields.append({"name": name, "type": field_type, "format": field_format, "constraints": constraints})
    foreign_keys = [
        {"fields": key, "reference": {"resource": other_table, "fields": key}}
        for other_table, key in PRIMARY_KEYS.items()
        if other_table != table_name and key in TABLE_COLUMNS[table_name]
    ]
    return {"fields": fields, "primaryKey": PRIMARY_KEYS[table_name], "foreignKeys": foreign_keys}
