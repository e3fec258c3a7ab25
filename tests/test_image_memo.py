"""Each image file is read once, and remembered until it changes."""

import hashlib
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest
from children import start_ranks
from helpers import ROOT, copy_of, nicest, train
from PIL import Image
from under_ranks import read_files

from benchmarks.rehearsal import draw_data
from sgg.data import file_memo
from sgg.data.file_memo import FileMemo, facts_of
from sgg.data.images import images_fingerprint
from sgg.data.readers.coco import FILE_NAME, read_coco
from sgg.errors import UserError
from sgg.files import fingerprint

TEXT = {"text": lambda file, _: file.read().decode()}


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are read. None counts as just written."""
    names, read = [], file_memo._answers
    monkeypatch.setattr(file_memo, "_answers", lambda *asked: names.append(asked[-1]) or read(*asked))
    monkeypatch.setattr(file_memo, "_is_just_written", lambda status: False)
    return names


@pytest.fixture
def files(tmp_path):
    for name in "abc":
        (tmp_path / name).write_text(name)
    return [str(tmp_path / name) for name in "abc"]


def texts(memo, files):
    with (memo if isinstance(memo, FileMemo) else FileMemo(memo)).in_use():
        return "".join(facts["text"] for facts in facts_of(files, TEXT, whole=True))


def test_only_a_changed_file_is_read_again_even_if_its_size_and_time_were_kept(files, opened, tmp_path):
    assert texts(tmp_path / "memo", files) == texts(tmp_path / "memo", files) == "abc" and len(opened) == 3
    before = os.stat(files[1])
    while os.stat(files[1]).st_ctime_ns == before.st_ctime_ns:
        Path(files[1]).write_text("x")
        os.utime(files[1], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert texts(tmp_path / "memo", files) == "axc" and opened[3:] == [files[1]]
    os.remove(files[2])
    with pytest.raises(UserError, match="c: No such file"):
        texts(tmp_path / "memo", files)


def test_an_edit_within_one_tick_of_the_clock_is_noticed(files, tmp_path, monkeypatch):
    status = os.stat(files[0])
    monkeypatch.setattr(file_memo, "_stamp", lambda _: "the same")
    monkeypatch.setattr(file_memo.time, "time_ns", lambda: status.st_ctime_ns + 1_000_000)
    assert texts(tmp_path / "memo", files[:1]) == "a"
    Path(files[0]).write_text("x")
    assert texts(tmp_path / "memo", files[:1]) == "x"


def test_a_damaged_memo_or_one_that_cannot_be_written_only_costs_reading(files, opened, tmp_path):
    texts(tmp_path / "memo", files)
    contents = bytearray((tmp_path / "memo").read_bytes())
    contents[len(contents) // 2] ^= 1
    (tmp_path / "memo").write_bytes(contents)
    assert texts(tmp_path / "memo", files) == texts(tmp_path / "a/no folder", files) == "abc" and len(opened) == 9


def test_jobs_that_overlap_or_fail_add_to_one_memo(files, opened, tmp_path, monkeypatch):
    monkeypatch.setattr(file_memo, "FILES_PER_ROUND", 1)
    first, second = FileMemo(tmp_path / "memo"), FileMemo(tmp_path / "memo")
    texts(first, files[:1])
    with pytest.raises(UserError, match="missing"):
        texts(second, [*files[1:], str(tmp_path / "missing")])
    opened.clear()
    assert texts(tmp_path / "memo", files) == "abc" and not opened


def test_ranks_share_the_reading(files, tmp_path):
    children = start_ranks(2, files, tmp_path, program=read_files)
    first, second = (json.loads(child.result().succeeded().out) for child in children)
    assert first == second == [0, 1, 1]


def test_the_fingerprint_is_that_of_earlier_releases(scenes):
    split = read_coco(scenes / "test" / FILE_NAME)[0]
    hashes = [hashlib.sha256(Path(file).read_bytes()).hexdigest()[:16] for file in split.files]
    assert images_fingerprint(split) == images_fingerprint(split, decode=True) == fingerprint(hashes)


@pytest.mark.parametrize("options", [{"format": "JPEG"}, {"format": "JPEG", "progressive": True}, {"format": "PNG"}])
def test_an_image_that_is_cut_short_is_refused(scenes, tmp_path, options):
    split = read_coco(copy_of(scenes, tmp_path) / "test" / FILE_NAME)[0]
    Image.effect_noise((200, 200), 50).save(split.path(1), **options)
    os.truncate(split.path(1), split.path(1).stat().st_size * 9 // 10)
    with pytest.raises(UserError, match=f"{split.path(1).name}: .*truncated"):
        images_fingerprint(split, decode=True)


def test_a_run_reads_each_training_image_once_and_the_next_run_none(scenes, tmp_path, opened, downloads):
    data = copy_of(scenes, tmp_path)
    settings = {"FEATURES.MODE": "cached", "FEATURES.BACKBONE": "test_resnet", "FEATURES.IMAGE_SIZE": 64}
    settings |= {"SOLVER.MAX_ITER": 1, "REPORT": False}
    train(data, tmp_path / "out", settings).succeeded()
    assert {times for path, times in Counter(opened).items() if Path(path).parent.name == "train"} == {1}
    opened.clear()
    shutil.copytree(tmp_path / "out", tmp_path / "copy")
    assert "finished as" in (log := train(data, tmp_path / "copy", settings).succeeded().err)
    assert not opened and "training for" not in log


def test_a_table_reads_no_header_that_the_cache_has_seen(tmp_path, opened):
    """Table I reads the data itself, both for the OOD split and to tell whether it is the paper's."""
    draw_data(tmp_path)
    opened.clear()
    table = ["run_table", "--table", ROOT / "tools/tables/nicest_01.yaml", "--data", tmp_path / "vg"]
    for flags in (["--dry-run"], []):
        nicest(*table, "--output", tmp_path / "out", *flags).succeeded()
        assert sorted(opened) == sorted(map(str, tmp_path.glob("vg/VG_100K/*")))
        opened.clear()
    nicest(*table, "--output", tmp_path / "out").succeeded()
    assert not opened
