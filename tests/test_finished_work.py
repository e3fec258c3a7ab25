"""No finished work is lost, and no stale work passes for new."""

import errno
import fcntl
import os
import shutil
import threading

import pytest
from helpers import (
    EVERYTHING,
    TINY,
    as_arguments,
    load_dataset,
    made,
    nicest,
    read,
    run_tiny,
    same_weights,
    train,
    weights,
)

from nicest.config import load_config
from nicest.run import cache
from sgg.engine.trainer import Trainer
from sgg.process.interrupts import Interrupted

DAMAGE = {
    "deleted": lambda file: file.unlink(),
    "halved": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
    "zeroed at the end": lambda file: file.write_bytes(file.read_bytes()[:-9] + bytes(8) + b"\xff"),
}
STORES = {
    "FEATURES.MODE": "cached",
    "FEATURES.BACKBONE": "test_resnet",
    "FEATURES.IMAGE_SIZE": 64,
    "NIST.OFFLINE": True,
}


@pytest.fixture
def output(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def contents(folder):
    """A run's own results."""
    files = [file for pattern in ("results.json", "baseline/*", "nice/*", "nist/*") for file in folder.glob(pattern)]
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def test_a_purged_cache_is_made_again_and_no_output_shrinks(scenes, finished, output):
    for file in output.glob("cache/*/*.safetensors"):
        file.unlink()
    assert {"baseline", "nice-labels", "nice", "nist"} <= made(train(scenes, output, EVERYTHING, flags=["--skip-test"]))
    assert contents(output) == contents(finished) and not (output / "earlier").exists()


@pytest.mark.parametrize("damage", DAMAGE)
def test_each_kind_of_damaged_cache_file(scenes, finished, output, damage):
    """A different file in each entry that a run reads."""
    notes = [read(output / f"stages/{stage}.json") for stage in ("baseline", "nice-labels", "nice-test", "nist-test")]
    entries = {str(read(file)["recipe"]): file.parent for file in output.glob("cache/*/stage.json")}
    for note, name in zip(notes, ("model.safetensors", "labels.safetensors", "hits.npz", "stage.json"), strict=True):
        DAMAGE[damage](entries[str(note)] / name)
    DAMAGE[damage](output / "stages/nist.json")
    assert made(train(scenes, output, EVERYTHING)) == {"baseline", "nice-labels", "nice-test", "nist-test"}
    assert contents(output) == contents(finished)


@pytest.mark.faults
@pytest.mark.parametrize("damage", DAMAGE)
def test_any_one_damaged_cache_file(scenes, tmp_path, downloads, damage):
    settings, whole = EVERYTHING | STORES, tmp_path / "whole"
    train(scenes, whole, settings).succeeded()
    files = [file for file in sorted(whole.glob("cache/*/**/*")) if file.is_file() and file.stat().st_size > 9]
    assert len(files) > 40
    for number, file in enumerate(files):
        output = shutil.copytree(whole, tmp_path / "out")
        DAMAGE[damage](output / file.relative_to(whole))
        train(scenes, output, settings, flags=["--skip-test"] if number % 2 else []).succeeded()
        assert contents(output) == contents(whole), file
        shutil.rmtree(output)


@pytest.mark.parametrize("damage", ["halved", "zeroed at the end"])
def test_a_damaged_training_state_starts_again(scenes, finished, tmp_path, monkeypatch, damage):
    step = Trainer.step

    def stop_at_4(trainer, number, microbatches):
        if number == 4:
            raise Interrupted(15)
        return step(trainer, number, microbatches)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", stop_at_4)
        assert train(scenes, tmp_path, {"SOLVER.CHECKPOINT_PERIOD": 3}).code == 143
    (state,) = tmp_path.glob("cache/*/.scratch/*.pt")
    state.write_bytes(state.read_bytes()[: -(-state.stat().st_size // 2)] if damage == "halved" else _spoilt(state))
    assert "from step 0" in train(scenes, tmp_path).succeeded().err
    assert same_weights(weights(tmp_path), weights(finished))


def _spoilt(file):
    data, middle = file.read_bytes(), file.stat().st_size // 2
    return data[:middle] + b"\xff" * 2000 + data[middle + 2000 :]


@pytest.mark.parametrize("settings", [{}, {"SEED": 1}], ids=["fewer stages", "another seed"])
def test_another_runs_files_move_aside(scenes, finished, output, settings):
    nicest("test_net", "OUTPUT_DIR", output, "TEST.SAVE_PREDICTIONS", True).succeeded()
    predictions = (output / "predictions.npz").read_bytes()
    train(scenes, output, settings).succeeded()
    assert not any((output / name).exists() for name in ("nice", "nist", "metrics.json", "predictions.npz", "hits.npz"))
    assert list(read(output / "results.json")) == ["baseline"]

    earlier, expected = output / "earlier/1", contents(finished)
    if not settings:  # its weights are those of the new run
        del expected["baseline/model.safetensors"]
    assert contents(earlier) == expected and (earlier / "predictions.npz").read_bytes() == predictions
    assert "nist" in (earlier / "config.yaml").read_text().partition(" STAGES")[2][:40]
    train(scenes, output, settings).succeeded()
    assert [folder.name for folder in (output / "earlier").iterdir()] == ["1"]


def test_a_run_that_is_repeated_extended_or_resumed_sets_nothing_aside(scenes, finished, tmp_path, monkeypatch):
    def stop(*arguments):
        raise Interrupted(15)

    train(scenes, tmp_path, {"REPORT": True}).succeeded()
    (tmp_path / "baseline/notes.txt").write_text("mine")
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", stop)
        assert train(scenes, tmp_path, EVERYTHING).code == 143
    for workers in (0, 1):
        train(scenes, tmp_path, EVERYTHING | {"REPORT": True, "DATALOADER.NUM_WORKERS": workers}).succeeded()
    assert contents(tmp_path) == contents(finished) | {"baseline/notes.txt": b"mine"}
    assert not (tmp_path / "earlier").exists() and not (tmp_path / "run_config.yaml").exists()


def test_an_unfinished_run_does_not_mix_with_the_earlier_one(scenes, finished, output, tmp_path, monkeypatch):
    def stop(*arguments):
        raise Interrupted(15)

    train(scenes, tmp_path / "other", {"SEED": 1, "CACHE_DIR": output / "cache"}).succeeded()
    monkeypatch.setattr(Trainer, "step", stop)
    assert train(scenes, output, EVERYTHING | {"SEED": 1}).code == 143
    assert contents(output) == contents(finished) and load_config(output / "config.yaml").SEED != 1


@pytest.mark.parametrize("named", ["config.yaml", "variant.yaml"])
def test_a_hand_written_config_stays_in_its_own_output_folder(scenes, tmp_path, named):
    notes = f"# my notes\n_BASE_: configs/boxes/baseline.yaml\nSEED: 3\nOUTPUT_DIR: {tmp_path}\n"
    (tmp_path / "config.yaml").write_text(notes)
    (tmp_path / "variant.yaml").write_text("_BASE_: config.yaml\n")
    command = ["train_net", "--config-file", tmp_path / named, "DATASETS.DIR", scenes, *as_arguments(TINY)]
    nicest(*command, "TEST.TRADE_OFF", 0.5).succeeded()
    assert made(nicest(*command, "TEST.TRADE_OFF", 0.5)) == set() and not (tmp_path / "earlier").exists()
    nicest("test_net", "OUTPUT_DIR", tmp_path).succeeded()
    protocol = read(tmp_path / "metrics.json")["protocol"]
    assert (protocol["seed"], protocol["trade_off"]) == (3, 0.5)

    nicest(*command, "TEST.TRADE_OFF", 1).succeeded()
    assert (tmp_path / "config.yaml").read_text() == notes
    assert load_config(tmp_path / "earlier/1/run_config.yaml").TEST.TRADE_OFF == 0.5


@pytest.mark.parametrize("has_record", [True, False])
def test_a_hand_edited_config_stays(scenes, output, has_record):
    if not has_record:
        (output / ".written.json").unlink()
    edited = "# my notes\n" + (output / "config.yaml").read_text()
    (output / "config.yaml").write_text(edited)
    train(scenes, output, EVERYTHING).succeeded()
    assert (output / "config.yaml").read_text() == edited
    assert load_config(output / "run_config.yaml").PIPELINE.STAGES == ["baseline", "nice", "nist"]
    assert not (output / "earlier").exists()


@pytest.mark.parametrize("after_a_run", [False, True])
@pytest.mark.parametrize("name", ["report.html", "results.json", "baseline/metrics.json", "baseline/model.safetensors"])
def test_a_persons_file_is_never_replaced(scenes, tmp_path, name, after_a_run):
    if after_a_run:
        train(scenes, tmp_path).succeeded()
    (tmp_path / "baseline").mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    train(scenes, tmp_path, {"REPORT": name == "report.html"}).succeeded()
    assert (tmp_path / "earlier/1" / name).read_text() == "mine" and (tmp_path / name).read_bytes() != b"mine"


@pytest.mark.parametrize("name", ["hits.npz", "samples.json", "predictions.npz"])
def test_test_net_keeps_a_persons_file(output, name):
    (output / name).write_text("mine")
    nicest("test_net", "OUTPUT_DIR", output, "TEST.SAVE_PREDICTIONS", True).succeeded()
    assert (output / "earlier/1" / name).read_text() == "mine"


def test_the_demo_keeps_a_persons_samples(tmp_path):
    (tmp_path / "samples").mkdir()
    (tmp_path / "samples/_annotations.coco.json").write_text("mine")
    for _ in range(2):
        train("", tmp_path, {"DEMO.IMAGES": "12,2,2"}).succeeded()
    assert [file.read_text() for file in tmp_path.glob("earlier/*/*/*")] == ["mine"]


def test_a_comparison_keeps_another(finished, tmp_path):
    for _ in range(2):
        nicest("compare_runs", finished, "--output", tmp_path).succeeded()
    first = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    nicest("compare_runs", finished / "nice", "--output", tmp_path).succeeded()
    assert len(first) == 5 and {file.name: file.read_bytes() for file in tmp_path.glob("earlier/1/*")} == first


def test_an_output_file_replaces_only_an_earlier_output(scenes, finished, tmp_path):
    saved = {"MODEL.WEIGHT": finished / "baseline/model.safetensors", "TEST.SAVE_PREDICTIONS": True}
    run_tiny("test_net", scenes, tmp_path, saved).succeeded()
    predictions, mine, output = tmp_path / "predictions.npz", tmp_path / "mine.json", tmp_path / "output"
    mine.write_text('{"R@50": 3}')
    evaluate = ["evaluate", "--dataset", scenes, "--predictions", predictions, "--task", "predcls", "--output"]
    for command in (evaluate, ["check_data", scenes, "--details"]):
        for file in (predictions, mine):
            before = file.read_bytes()
            nicest(*command, file).refused(file, command[-1], "another name")
            assert file.read_bytes() == before
        output.write_text("")
        for _ in range(2):
            nicest(*command, output).succeeded()
        assert output.read_text()


@pytest.mark.parametrize("place", ["ood", "data/ood"])
def test_an_earlier_split_is_read_where_it_lies(scenes, tmp_path, place):
    data, output = shutil.copytree(scenes, tmp_path / "data"), tmp_path / place
    nicest("make_ood_split", data, "--output", output).succeeded()
    first = load_dataset(output).val.fingerprint
    nicest("make_ood_split", data, "--output", output, "--seed", 1).succeeded()
    assert load_dataset(output / "earlier/1").val.fingerprint == first != load_dataset(output).val.fingerprint


def test_an_earlier_export_finds_its_images(scenes, tmp_path):
    for seed in (0, 1):
        run_tiny("clean_labels", scenes, tmp_path, {"SEED": seed}, "configs/boxes/judge.yaml").succeeded()
    earlier = tmp_path / "earlier/1/cleaned"
    found, own = (load_dataset(folder).test.files for folder in (earlier, scenes))
    assert list(map(os.path.realpath, found)) == list(map(os.path.realpath, own))


def test_an_ood_split_keeps_another(scenes, tmp_path):
    for _ in range(2):
        nicest("make_ood_split", scenes, "--output", tmp_path).succeeded()
    first = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    nicest("make_ood_split", scenes, "--output", tmp_path, "--seed", 1).succeeded()
    assert "split.json" in first and {file.name: file.read_bytes() for file in tmp_path.glob("earlier/1/*")} == first


def test_a_run_of_a_release_that_kept_no_record_moves_aside_whole(scenes, finished, output):
    (output / ".written.json").unlink()
    train(scenes, output, {"SEED": 1}).succeeded()
    assert contents(output / "earlier/1") == contents(finished) and not (output / "nist").exists()
    assert load_config(output / "config.yaml").SEED == 1 != load_config(output / "earlier/1/config.yaml").SEED


def test_a_stage_folder_that_the_run_reads_stays(scenes, finished, output):
    teachers = {"NIST.HEAD_TEACHER": "baseline", "NIST.TAIL_TEACHER": output / "nice/model.safetensors"}
    for _ in range(2):
        train(scenes, output, teachers | {"PIPELINE.STAGES": "nist"}).succeeded()
    assert same_weights(weights(output, "nice"), weights(finished, "nice")) and not (output / "baseline").exists()
    assert [folder.name for folder in output.glob("earlier/*")] == ["1"]
    assert "/nice" in nicest("compare_runs", output / "earlier/1", output, "--output", output / "both").succeeded().out


def test_a_run_does_not_replace_its_own_teacher(scenes, finished, output):
    settings = {"PIPELINE.STAGES": "baseline,nist", "NIST.TAIL_TEACHER": "baseline"}
    settings |= {"NIST.HEAD_TEACHER": output / "baseline/model.safetensors"}
    train(scenes, output, settings | {"SEED": 1}).refused("overwrite", "baseline/model.safetensors")
    assert contents(output) == contents(finished)
    train(scenes, output, settings, flags=["--skip-test"]).succeeded()


def test_an_earlier_run_can_be_read_where_it_shares_its_first_stage(scenes, finished, output, tmp_path):
    (output / "nice/hits.npz").write_bytes((output / "baseline/hits.npz").read_bytes())  # as if other code had made it
    train(scenes, output, EVERYTHING).succeeded()
    table = nicest("compare_runs", output / "earlier/1", "--output", tmp_path).succeeded().out
    assert all(f"| {stage}" in table for stage in ("baseline", "nice", "nist")), table


def test_results_do_not_stay_beside_untested_data(scenes, output, tmp_path):
    train(shutil.copytree(scenes, tmp_path / "other"), output, EVERYTHING, flags=["--skip-test"]).succeeded()
    assert not (output / "results.json").exists() and (output / "earlier/1/results.json").exists()


def test_a_second_test_pass_keeps_the_first(scenes, output):
    test = ["test_net", "OUTPUT_DIR", output, "DATASETS.DIR", scenes, "TEST.SAVE_PREDICTIONS", True]
    for _ in range(2):
        nicest(*test).succeeded()
    first = {name: (output / name).read_bytes() for name in ("metrics.json", "predictions.npz")}
    nicest(*test, "MODEL.WEIGHT", output / "baseline/model.safetensors").succeeded()
    assert {name: (output / "earlier/1" / name).read_bytes() for name in first} == first
    assert (output / "metrics.json").read_bytes() != first["metrics.json"] and not (output / "earlier/2").exists()


def test_a_box_format_is_not_carried_over_to_other_data(scenes, tmp_path):
    train(scenes, tmp_path, {"DATASETS.BOX_FORMAT": "xywh"}).succeeded()
    test, other = ["test_net", "OUTPUT_DIR", tmp_path, "DATASETS.DIR"], shutil.copytree(scenes, tmp_path / "other")
    nicest(*test, scenes).succeeded()
    nicest(*test, other).refused("DATASETS.BOX_FORMAT xywh")
    nicest(*test, other, "DATASETS.BOX_FORMAT", "xywh").succeeded()


def test_compare_runs_tells_a_test_pass_from_the_training_beside_it(output, tmp_path):
    nicest("test_net", "OUTPUT_DIR", output, "TEST.TRADE_OFF", 1).succeeded()
    table = nicest("compare_runs", output, "--output", tmp_path).succeeded().out
    rows = {line.split("|")[1].strip(): line for line in table.splitlines() if line.startswith("| out")}
    assert list(rows) == ["out/baseline", "out/nice", "out/nist", "out (test\\_net)"]
    assert f"{read(output / 'metrics.json')['Mean']:.1f} (" in rows["out (test\\_net)"]


def test_tensorboard_shows_this_runs_curves(scenes, finished, output, tmp_path):
    def curves(folder):
        files = [file for file in folder.glob("tensorboard/*/*") if file.suffix != ".results"]
        return {file.relative_to(folder): file.read_bytes() for file in files}

    train(scenes, output, {"SEED": 1}).succeeded()
    assert len(curves(output)) == 1 and not curves(output).keys() & curves(finished).keys()
    for folder in (output, tmp_path / "fresh"):
        assert made(train(scenes, folder, EVERYTHING | {"CACHE_DIR": output / "cache"})) == set()
        assert curves(folder) == curves(finished)


def test_a_finished_cache_need_not_be_writable(scenes, finished, tmp_path, monkeypatch):
    """Root may write anywhere, so a refusal to open the cache's files for writing stands in for another user."""
    open_file = os.open

    def as_another_user(path, flags, *arguments, **options):
        if str(path).startswith(str(finished)) and flags & (os.O_WRONLY | os.O_RDWR):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return open_file(path, flags, *arguments, **options)

    monkeypatch.setattr(os, "open", as_another_user)
    theirs = EVERYTHING | {"CACHE_DIR": finished / "cache"}
    assert made(train(scenes, tmp_path, theirs)) == set() and contents(tmp_path) == contents(finished)
    train(scenes, tmp_path, theirs | {"SEED": 1}).refused(finished / "cache", "Permission denied")


def test_a_lock_that_outlives_its_job_is_named(scenes, tmp_path, monkeypatch):
    def no_flock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def delete_when_told(message, *arguments):
        if "delete" in message:
            threading.Timer(0.1, arguments[-1].unlink).start()
            told.append(arguments[-1])

    told = []
    monkeypatch.setattr(fcntl, "flock", no_flock)
    monkeypatch.setattr(cache.logger, "info", delete_when_told)
    (tmp_path / ".lock").write_text("4242\nanother-host\n")
    run_tiny("train_net", scenes, tmp_path, flags=["--skip-test"]).succeeded()
    assert told == [tmp_path / ".lock"]
