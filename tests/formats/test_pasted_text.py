"""Text that comes along when a table is pasted or exported."""

import pytest

from chimpbench.study.tables import Study
from tests.helpers.import_harness import count_skipped, count_warnings


def test_non_breaking_space_in_a_label_is_a_space(import_harness):
    import_harness.write(
        "labels.csv", "clip,label\na.wav,pant\xa0hoot\nb.wav,pant hoot\nc.wav,food\xa0call\n"
    )
    result = import_harness.run(duration=2, drop_labels=["food call"])
    assert Study.load(result.study.root).events["label"].tolist() == ["pant hoot"] * 2
    assert not count_warnings(result, "no annotation has the label")


@pytest.mark.parametrize("suffix", [".wav", ""])
@pytest.mark.parametrize("last_line", ["Exported on 3 May 2021", "Checked by J. Smith,"])
def test_line_of_text_is_not_a_recording(import_harness, suffix, last_line):
    import_harness.write("labels.csv", f"clip,label\na{suffix},hoot\nb{suffix},\nc{suffix}\n{last_line}\n")
    result = import_harness.run(duration=2)
    assert result.study.files == [f"{name}{suffix}" for name in "abc"]
    assert count_skipped(result, "names no recording") == 1
