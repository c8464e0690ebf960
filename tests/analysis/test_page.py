import re

import pytest

from chimpbench.analysis.results import Analysis
from chimpbench.report import analysis_figures
from chimpbench.report.templates import render_template
from tests.analysis.test_analyze import make_study


@pytest.fixture
def analysis(tmp_path):
    return Analysis(make_study(tmp_path, [(1, 2, "_hoot", ""), (3, 4, "bark", "")], info={"prediction": {}}))


def test_legend_shows_a_label_with_a_leading_underscore(analysis):
    (legend,) = analysis_figures.plot_timeline(analysis).legends
    assert [text.get_text() for text in legend.get_texts()] == ["_hoot", "bark", "in view"]


def test_sentences_are_separated(analysis):
    page = render_template("analysis.html", analysis=analysis, figures={}, tables={}, is_synthetic=False)
    assert "for its errors." in page
    assert not re.findall(r"[a-z]\.[A-Z]", page)
