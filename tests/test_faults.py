"""Runs that are killed, pre-empted, stalled, short of disk or in each other's way."""

import re
import resource
import shutil
import signal
import time
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from children import free_port, start, start_ranks, start_training, training_command
from helpers import EVERYTHING, HEAD, MODELS, ROOT, made, read, same_weights, train, weights
from torch.distributed.run import main as torchrun
from under_ranks import hang_in_ddp, see_the_cache_late, wait_for_rank_0

STAGES = ("baseline", "nice", "nist")
WHOLE_RUN = EVERYTHING | {
    "FEATURES.MODE": "cached",
    "FEATURES.BACKBONE": "test_resnet",
    "FEATURES.IMAGE_SIZE": 64,
    "NIST.OFFLINE": True,
    "NICE.NEG_NSD.GROUPS": "head,body,tail",
    "TEST.IMS_PER_BATCH": 5,
    "DATALOADER.NUM_WORKERS": 2,
    "SOLVER.MAX_ITER": 9,
    "SOLVER.CHECKPOINT_PERIOD": 2,
    "SOLVER.VAL_PERIOD": 3,
    "SOLVER.SCHEDULE.TYPE": "WarmupReduceLROnPlateau",
    "SOLVER.SCHEDULE.PATIENCE": 1,
    "SOLVER.SCHEDULE.THRESHOLD": 1,  # so the rate falls at step 6
}
# With no dropout and no batch norm, the number of ranks changes only the order in which gradients are summed.
LONG = MODELS["transformer"] | {
    f"{HEAD}.TRANSFORMER.DROPOUT_RATE": 0,
    "FEATURES.DROPOUT": 0,
    "SOLVER.OPTIMIZER": "SGD",
    "SOLVER.BASE_LR": 0.001,
    "SOLVER.MAX_ITER": 80,
    "SOLVER.MAX_EPOCHS": 0,
    "SOLVER.TO_VAL": False,
    "DATALOADER.NUM_WORKERS": 2,
}
MISHAP = ["--plugin", ROOT / "tests/mishap.py"]
IMPATIENT = {"NICEST_STALL_SECONDS": 2}


def finish(children):
    first, *_ = [child.result().succeeded() for child in children]
    return first


@pytest.fixture(scope="module")
def unbroken(scenes, tmp_path_factory):
    """For some number of ranks: the output folder of a run that nothing disturbed, and the seconds that it took."""

    @cache
    def run(ranks):
        output = tmp_path_factory.mktemp("unbroken") / "out"
        children = start_training(scenes, output, WHOLE_RUN, ranks)
        children[0].wait_for("features")
        started = time.monotonic()
        finish(children)
        return output, time.monotonic() - started

    return run


KILLS = [(1, 0), (2, 0), *(pytest.param(1 + (seed > 15), seed, marks=pytest.mark.faults) for seed in range(1, 21))]


@pytest.mark.parametrize(("ranks", "seed"), KILLS)
def test_a_run_that_is_killed_twice_ends_as_an_unbroken_one(scenes, unbroken, tmp_path, ranks, seed):
    expected, seconds = unbroken(ranks)
    for moment in np.random.default_rng([ranks, seed]).uniform(0, 0.45 * seconds, 2):
        children = start_training(scenes, tmp_path / "out", WHOLE_RUN, ranks)
        children[0].wait_for("features")
        time.sleep(moment)
        children[seed % ranks].process.kill()
        assert None not in [child.result().code for child in children]  # the other rank does not hang
    finish(start_training(scenes, tmp_path / "out", WHOLE_RUN, ranks))
    assert all(same_weights(weights(tmp_path / "out", stage), weights(expected, stage)) for stage in STAGES)
    assert read(tmp_path / "out/results.json") == read(expected / "results.json")
    assert not list(tmp_path.glob("out/*/.*.tmp"))


@pytest.fixture(scope="module")
def long_run(scenes, tmp_path_factory):
    output = tmp_path_factory.mktemp("long") / "out"
    finish(start_training(scenes, output, LONG))
    return output


def interrupted(scenes, output, number, ranks=1):
    """Gives each rank's exit code. The last rank alone gets the signal, long before any periodic checkpoint."""
    children = start_training(scenes, output, LONG, ranks)
    replace(children[0].wait_for("training for"), log=output / "log.txt").wait_for("step 20 ")
    children[-1].send(number)
    return [child.result().code for child in children]


def resumed_at(run):
    return int(re.search(r"from step (\d+)", run.err)[1])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_first(scenes, long_run, tmp_path, number):
    assert interrupted(scenes, tmp_path / "out", number) == [128 + number]
    assert 20 <= resumed_at(finish(start_training(scenes, tmp_path / "out", LONG))) < 80
    assert same_weights(weights(tmp_path / "out"), weights(long_run))


@pytest.mark.parametrize(("before", "after"), [(2, 1), (1, 2)])
def test_a_run_goes_on_with_another_number_of_ranks(scenes, long_run, tmp_path, before, after):
    assert interrupted(scenes, tmp_path / "out", signal.SIGTERM, before) == [143] * before
    assert 20 <= resumed_at(finish(start_training(scenes, tmp_path / "out", LONG, after))) < 80
    torch.testing.assert_close(weights(tmp_path / "out"), weights(long_run), atol=1e-4, rtol=0)


def test_two_machines_go_on_after_one_is_lost(scenes, long_run, tmp_path):
    """Each machine is a torchrun agent on loopback. The workers are new interpreters, which must also exit cleanly."""

    def on_two_machines(mishap):
        launcher = ["--nnodes", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{free_port()}"]
        launcher += ["--local-addr", "127.0.0.1", "--module", "nicest"]
        command = training_command(scenes, tmp_path / "out", LONG | {"SOLVER.CHECKPOINT_PERIOD": 25})
        environment = {"MISHAP": mishap, "OMP_NUM_THREADS": 1}
        agents = [start([*launcher, *command, *MISHAP], tmp_path, environment, program=torchrun) for _ in range(2)]
        return [agent.result() for agent in agents]

    assert sorted(run.code for run in on_two_machines("lose the machine")) == [-signal.SIGKILL, 1]
    resumed = [run.succeeded() for run in on_two_machines("")]
    assert any("from step 25\n" in run.err for run in resumed)
    assert all("gloo threads at exit: []" in run.out for run in resumed)
    torch.testing.assert_close(weights(tmp_path / "out"), weights(long_run), atol=1e-4, rtol=0)


def test_a_rank_that_hangs_in_a_step_is_named(scenes, tmp_path):
    command = [*training_command(scenes, tmp_path / "out", LONG), *MISHAP]
    children = start_ranks(2, command, tmp_path, {"NICEST_STALL_SECONDS": 4, "MISHAP": "hang"})
    assert [child.result(60).code for child in children] == [1, 1]
    last = (tmp_path / "out/log.txt").read_text().splitlines()[-1]
    assert re.search(
        r"error: no progress for 4 s: rank 1 \(.+\) is stuck in step 30 of baseline, at \S+mishap.py", last
    )
    assert "rank 0" not in last


def test_a_hang_in_the_first_exchange_of_weights_names_every_rank(scenes, tmp_path):
    children = start_ranks(2, training_command(scenes, tmp_path / "out"), tmp_path, IMPATIENT, program=hang_in_ddp)
    first, second = (child.result(60) for child in children)
    assert first.code == second.code == 1
    assert re.findall(r"rank (\d) \([^)]+\) is stuck in sharing the first weights", first.err) == ["0", "1"]


def test_a_machine_waits_until_it_sees_finished_work(tmp_path):
    children = start_ranks(2, [tmp_path, True], tmp_path, program=see_the_cache_late)
    assert [child.result().succeeded().out for child in children] == ["made\n"] * 2


def test_machines_that_share_no_cache_are_told_so(tmp_path):
    _, second = (child.result() for child in start_ranks(2, [tmp_path, False], tmp_path, program=see_the_cache_late))
    assert second.code == 1 and "all machines must share OUTPUT_DIR and CACHE_DIR" in second.err


def test_a_rank_that_dies_before_its_backward_pass_gives_the_other_one_line(scenes, tmp_path):
    command = [*training_command(scenes, tmp_path / "out", LONG), *MISHAP]
    survivor, dead = (child.result(60) for child in start_ranks(2, command, tmp_path, {"MISHAP": "die"}))
    assert dead.code == -signal.SIGKILL
    assert survivor.code == 1 and "Traceback" not in survivor.err, survivor.err
    assert survivor.err.splitlines()[-1].startswith("error: another process has stopped, or cannot be reached")


@pytest.mark.parametrize("stopped", [0, 1])
def test_a_stopped_rank_is_named(tmp_path, stopped):
    children = start_ranks(2, [tmp_path / "never"], tmp_path, IMPATIENT, program=wait_for_rank_0)
    children[0].wait_for("working alone")
    children[stopped].send(signal.SIGSTOP)
    run = children[1 - stopped].result(30)
    children[stopped].process.kill()
    run.refused(f"rank {stopped} (process {children[stopped].process.pid} on ", "does not answer")


def test_ranks_wait_as_long_as_rank_0_works_alone(tmp_path):
    children = start_ranks(2, [tmp_path / "done"], tmp_path, IMPATIENT, program=wait_for_rank_0)
    children[0].wait_for("go on waiting, for rank 0")
    time.sleep(1)  # rank 1 judges later than rank 0
    (tmp_path / "done").touch()
    finish(children)


def test_two_runs_on_one_folder_or_one_cache_take_turns(scenes, unbroken, tmp_path):
    shared = WHOLE_RUN | {"CACHE_DIR": tmp_path / "cache"}
    children = [start_training(scenes, tmp_path / name, shared)[0] for name in ("a", "a", "b")]
    logs = "".join(child.result().succeeded().err for child in children)
    finished = re.findall(r"finished as (\w+) in", logs)
    assert len(finished) == len(set(finished)) and "waits" in logs
    for name in ("a", "b"):
        assert same_weights(weights(tmp_path / name, "nist"), weights(unbroken(1)[0], "nist"))


@pytest.mark.parametrize(("bytes_free", "trained"), [(20_000, False), (20_000, True), (70_000, False)])
def test_a_full_disk_gives_one_error_and_harms_no_file(scenes, finished, tmp_path, bytes_free, trained):
    """A cap on the size of any file stands in for it. With the new model `trained` already, publishing fails."""

    def outputs():
        return {
            path: path.read_bytes() for pattern in ("*.json", "*.yaml", "baseline/*") for path in output.glob(pattern)
        }

    output, settings = shutil.copytree(finished, tmp_path / "out"), {"SEED": 1}
    if trained:
        train(scenes, tmp_path / "other", settings | {"CACHE_DIR": output / "cache"}).succeeded()
    before = outputs()
    run = start_training(scenes, output, settings, limits={resource.RLIMIT_FSIZE: bytes_free})[0].result()
    assert run.code == 1 and re.search(r"\nerror: \S+ cannot be written: File too large\n$", run.err), run.err
    assert "Traceback" not in run.err and outputs() == before
    train(scenes, output, settings).succeeded()


def test_force_makes_one_stage_again(scenes, finished, tmp_path):
    output = shutil.copytree(finished, tmp_path / "out")
    assert made(train(scenes, output, EVERYTHING, flags=["--force", "nice"])) == {
        "neg-nsd",
        "nice-labels",
        "nice",
        "nice-test",
    }
    assert made(train(scenes, output, EVERYTHING)) == set()
    assert same_weights(weights(output, "nice"), weights(finished, "nice"))
    train(scenes, output, flags=["--force", "nist"]).refused("--force", "baseline")


def test_a_model_that_was_made_again_is_never_shown_with_the_old_ones_metrics(scenes, finished, tmp_path):
    output = shutil.copytree(finished, tmp_path / "out")
    train(scenes, output, {"SOLVER.IMS_PER_PASS": 3}, flags=["--force", "baseline", "--skip-test"]).succeeded()
    assert made(train(scenes, output)) == {"baseline-test"}
