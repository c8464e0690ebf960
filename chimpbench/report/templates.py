"""Rendering the HTML templates. All text from the user is escaped, and figures are embedded as images."""

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined

from chimpbench.console import format_cell
from chimpbench.report.table_rendering import ValueWithInterval


def render_template(template: str, **values: object) -> str:
    """Return the file `template` of this package, rendered with `values`."""
    loader = PackageLoader("chimpbench.report", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"cell": format_cell, "base64": _encode_base64, "timestamp": _format_timestamp}
    environment.tests["value_with_interval"] = lambda cell: isinstance(cell, ValueWithInterval)
    return environment.get_template(template).render(values)


def _encode_base64(contents: bytes) -> str:
    return base64.b64encode(contents).decode()


def _format_timestamp(seconds: float) -> str:
    return f"{seconds // 3600:.0f}:{seconds // 60 % 60:02.0f}:{seconds % 60:05.2f}"
