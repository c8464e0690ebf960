import re

import pytest

import chimpbench
from chimpbench.data.cache_budget import CacheBudget
from chimpbench.errors import InputError
from chimpbench.media.cache import Cache
from tests.helpers.audio import FAST_OVERRIDES
from tests.helpers.detection import TINY_DETECTOR_OVERRIDES


def open_files(directory, max_gb, opened_files):
    """Open 100 recordings whose entries have 1,000 bytes for each unit of their workloads."""
    cache = Cache(directory / "cache", max_gb)
    workloads = {f"{index}.mp4": 1 + index % 3 for index in range(100)}

    def open_file(file):
        opened_files.append(file)
        (directory / file).write_text(file)
        cache.open_entry(
            directory / file, {}, lambda entry: entry.write(bytes(1000 * workloads[file]))
        ).close()
        return file

    return CacheBudget(cache, workloads).open_recordings(open_file, map)


@pytest.mark.parametrize("max_gb", [1e-7, 1.5e-4])
def test_oversized_data_is_refused_early_with_a_size_that_suffices(tmp_path, max_gb):
    opened_files = []
    with pytest.raises(InputError, match=r"need about 0.0002\d* GB") as error:
        open_files(tmp_path, max_gb, opened_files)
    assert len(opened_files) <= 8
    suggested_gb = float(re.search(r"Set cache.max_gb=([\d.]+),", str(error.value))[1])
    assert list(open_files(tmp_path, suggested_gb, [])) == [f"{index}.mp4" for index in range(100)]
    assert len(list(tmp_path.rglob("*.entry"))) == 100


@pytest.mark.parametrize(
    ("study_name", "overrides"),
    [
        ("video_study", ["model=visual", *FAST_OVERRIDES]),
        ("detection_study", ["model=yolo", *TINY_DETECTOR_OVERRIDES]),
    ],
)
def test_train_refuses_crops_and_images_that_exceed_the_cache(request, tmp_path, study_name, overrides):
    keys = {"data.root": request.getfixturevalue(study_name), "cache.dir": tmp_path / "cache"}
    with pytest.raises(InputError, match=r"need about .* GB of cache"):
        chimpbench.train(*overrides, keys, "cache.max_gb=0.00001", out=tmp_path / "out")
