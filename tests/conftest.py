import pytest
from helpers import SHARED
from hypothesis import settings

from nicest.demo.scenes import write_dataset

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small drawn data set. Tests that edit it copy it first."""
    folder = tmp_path_factory.mktemp("scenes")
    write_dataset(folder, [60, 8, 12], 0, missing=0.2, coarse=0.3, wrong=0.05)
    return folder


@pytest.fixture(scope="session")
def reference():
    if not (SHARED / "reference").is_dir():
        pytest.skip("the reference's recorded outputs are not in ../shared/reference")
    return SHARED / "reference"
