"""Listing and pruning a cache."""

import gc
import io
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import EVERYTHING, made, nicest, train

from nicest.dependencies.artifact import Artifact
from nicest.run import pruning
from nicest.run.cache import Cache, CachePolicy, locked
from nicest.run.holds import is_held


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
    read, written, idle = (Artifact(name, {"name": name}, lambda folder: None) for name in ("read", "written", "idle"))
    earlier = Cache(folder, tmp_path / "notes", CachePolicy())
    earlier.run(read), earlier.run(idle)
    del earlier
    gc.collect()
    running = Cache(folder, tmp_path / "notes", CachePolicy())
    running.run(read), running.run(written)
    for name in ("mine", f"{'a' * 16}.partial", f"{'b' * 16}.partial"):
        (folder / name).mkdir()
    with locked(folder / f"{'a' * 16}.lock", "a stage"):
        assert "3 entries stay" in nicest("cache", folder, "--prune", "--yes").succeeded().out
    assert entries(folder) == {read.key, written.key, "mine", f"{'a' * 16}.partial"}


def test_another_process_holds_an_entry_until_it_is_killed(tmp_path):
    entry = tmp_path / ("a" * 16)
    entry.mkdir()
    program = (
        "import sys, pathlib, nicest.run.holds as h; (held := h.Holds()).add(pathlib.Path(sys.argv[1])); input('.')"
    )
    with subprocess.Popen([sys.executable, "-c", program, entry], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        assert run.stdout.read(1) == b"."
        assert "1 entries stay" in nicest("cache", tmp_path, "--prune", "--yes").succeeded().out
        run.kill()
    nicest("cache", tmp_path, "--prune", "--yes").succeeded()
    assert not entry.exists() and not list(tmp_path.glob("*.holds*"))


def test_an_entry_stays_whole_if_a_run_reads_it_just_as_it_is_pruned(tmp_path, monkeypatch):
    stage = Artifact("read", {}, lambda folder: None)
    Cache(tmp_path / "cache", tmp_path / "notes", CachePolicy()).run(stage)
    gc.collect()
    (entry,), running = (
        pruning.entries_of(tmp_path / "cache"),
        Cache(tmp_path / "cache", tmp_path / "notes", CachePolicy()),
    )

    def look_and_be_overtaken(folder):
        was_held = is_held(folder)
        running.find(stage)
        return was_held

    monkeypatch.setattr(pruning, "is_held", look_and_be_overtaken)
    assert not pruning.delete(entry) and running.find(stage)


def test_no_module_needs_posix_to_be_imported():
    root, posix_only = Path(__file__).parents[1], r"^(?:import|from) (?:fcntl|resource|pwd|grp|termios|tty|pty)\b"
    files = [file for package in ("sgg", "nice", "nist", "nicest") for file in (root / package).rglob("*.py")]
    assert files and not [file for file in files if re.search(posix_only, file.read_text(), re.MULTILINE)]


def test_an_output_folder_is_not_taken_for_its_cache(cache):
    nicest("cache", cache.parent, "--prune", "--yes").refused(cache)


def test_a_stage_that_the_cache_lacks_is_refused(cache):
    nicest("cache", cache, "--stage", "nice", "--stage", "nsit", "--prune", "--yes").refused("'nsit'", "nist-test")
    assert set(stages(nicest("cache", cache, "--stage", "nist").succeeded().out)) >= {"nist", "nist-test"}
