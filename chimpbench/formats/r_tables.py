"""Text tables as R's `write.csv` and `write.table` save them."""

import re

_QUOTED = r'"(?:[^"]++|"")*+"'


def normalize_r_text(text: str, separator: str) -> str:
    """Return `text` with missing values blank, and with a header cell above R's row names.

    R quotes its header and its strings, so a bare NA is a missing value and "NA" is a label. A text whose
    header is not quoted is returned unchanged.
    """
    delimiter = re.escape(separator)
    header = re.match(rf"{_QUOTED}(?:{delimiter}{_QUOTED})+(?=[\r\n])", text)
    if header is None:
        return text
    # `write.table` gives the column of row names no header cell.
    column_count = len(re.findall(_QUOTED, header[0]))
    cell = rf'(?:{_QUOTED}|[^"{delimiter}\r\n]*+)'
    row_with_name = re.compile(rf'[\r\n]+"\d+"(?:{delimiter}{cell}){{{column_count}}}(?<!{delimiter})[\r\n]')
    if row_with_name.match(text, header.end()):
        text = f'""{separator}{text}'
    if "NA" not in text:
        return text
    return re.sub(rf"({_QUOTED})|(?<=[{delimiter}\r\n])NA(?![^{delimiter}\r\n])", r"\1", text)
