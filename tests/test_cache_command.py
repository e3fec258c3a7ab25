"""Listing and pruning a cache."""

import gc
import io
import os
import shutil
import time

import pytest
from helpers import EVERYTHING, made, nicest, train

from nicest.run.cache import Cache, Stage, locked


@pytest.fixture
def cache(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out") / "cache"


def stages(listing):
    return [line.split()[0] for line in listing.splitlines()[2:-2]]


def entries(cache):
    return {path.name for path in cache.iterdir() if path.is_dir()}


def test_it_lists_by_stage_and_age_and_deletes_only_on_request(scenes, cache, monkeypatch):
    before, listing = entries(cache), nicest("cache", cache).succeeded().out
    assert {"baseline", "nice-labels", "nist-test"} <= set(stages(listing)) and len(stages(listing)) == len(before)
    size = sum(file.stat().st_size for file in cache.glob("*/**/*") if file.is_file())
    assert listing.splitlines()[-1] == f"{len(before)} entries, {size / 1e6:.1f} MB"

    old = cache / next(line.split()[1] for line in listing.splitlines() if line.startswith("nist "))
    for file in old.rglob("*"):
        os.utime(file, (0, time.time() - 31 * 86400))
    assert stages(nicest("cache", cache, "--older-than", 30).out) == ["nist"]
    for answer, left in (("", before), ("n\n", before), ("y\n", before - {old.name})):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        assert old.name in nicest("cache", cache, "--older-than", 30, "--prune").succeeded().out
        assert entries(cache) == left
    assert made(train(scenes, cache.parent, EVERYTHING)) == {"nist"}


def test_what_a_run_reads_or_makes_and_what_is_no_entry_stay(tmp_path):
    folder = tmp_path / "cache"
    read, written, idle = (Stage(name, {"name": name}, lambda folder: None) for name in ("read", "written", "idle"))
    earlier = Cache(folder, tmp_path / "notes")
    earlier.run(read), earlier.run(idle)
    del earlier
    gc.collect()
    running = Cache(folder, tmp_path / "notes")
    running.run(read), running.run(written)
    for name in ("mine", f"{'a' * 16}.partial", f"{'b' * 16}.partial"):
        (folder / name).mkdir()
    with locked(folder / f"{'a' * 16}.lock", "a stage"):
        assert "3 entries stay" in nicest("cache", folder, "--prune", "--yes").succeeded().out
    assert entries(folder) == {read.key, written.key, "mine", f"{'a' * 16}.partial"}


def test_an_output_folder_is_not_taken_for_its_cache(cache):
    nicest("cache", cache.parent, "--prune", "--yes").refused(cache)


def test_a_stage_that_the_cache_lacks_is_refused(cache):
    nicest("cache", cache, "--stage", "nice", "--stage", "nsit", "--prune", "--yes").refused("'nsit'", "nist-test")
    assert set(stages(nicest("cache", cache, "--stage", "nist").succeeded().out)) >= {"nist", "nist-test"}
