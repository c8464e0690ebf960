"""The papers' recipes do not inherit the defaults that shorten or rebalance an epoch."""

from pathlib import Path

import pytest

from chimpbench.config.composition import compose_config

RECIPES = sorted(
    path.stem
    for path in (Path(__file__).parents[2] / "conf/experiment").iterdir()
    if path.name.startswith(("bain_", "jiang_", "lee_"))
)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
def test_an_epoch_is_one_uniform_pass_over_the_data(recipe):
    values = compose_config("train", ["data.root=.", f"experiment={recipe}"]).flat_values
    assert values["data.passes"] == 1
    assert values["data.max_steps"] >= 100_000
    assert values.get("data.module.positive_fraction", 0) == 0
