"""Train and score one model with a loop of your own. Copy this file and change what you like.

python tools/plain_train_net.py --config-file configs/boxes/baseline.yaml DATASETS.DIR my/data OUTPUT_DIR output/plain

It gives the model and the metrics of train_net's baseline stage, in float32 on one process. It leaves out the rest:
resuming, validation, hooks, the later stages and the report. Import your own parts below.
"""

import argparse
import json
import logging
import math
import os
import sys
from operator import attrgetter
from pathlib import Path

import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import nicest

STEPS_BETWEEN_LOGS = 20
# This loop would give another model than train_net's under any other value of these.
PLAIN = {
    "DTYPE": "float32",
    "PIPELINE.STAGES": ["baseline"],
    "SOLVER.KEEP_BEST": "",
    "SOLVER.HOOKS": [],
    "MODEL.ROI_RELATION_HEAD.OPEN_VOCABULARY.OWN_RATE": 0,  # validation weighs the layers that it adds
}

logger = logging.getLogger("plain_train_net")


def train(run: nicest.Training) -> nicest.Model:
    cfg = run.cfg  # the batch size may have been filled in from the data
    model = run.build_model()
    if getattr(model.relation, "pixels", None):
        raise nicest.UserError("this loop fits no residual; add FEATURES.RESIDUAL False, or use tools/train_net.py")
    loader = run.build_loader(model)
    criterion = run.build_losses(model)  # it holds all that trains: the model's trained half, and the objective
    optimizer = nicest.build_optimizer(cfg, criterion)
    scheduler = nicest.build_scheduler(cfg, optimizer, len(loader))

    for step, batch in enumerate(loader, start=1):
        nicest.seed_step(cfg, step)
        values = criterion(batch)
        # A value that is not one number is a statistic, which some heads ask to be handed back after the step.
        loss = torch.stack([value for value in values.values() if value.ndim == 0]).sum()
        if not loss.isfinite():
            raise nicest.UserError(f"the loss is {loss.item()} at step {step}; lower SOLVER.BASE_LR")

        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(criterion.parameters(), cfg.SOLVER.GRAD_NORM_CLIP or math.inf)
        optimizer.step()
        scheduler.step()
        criterion.after_step({name: value.detach().double().cpu().numpy() for name, value in values.items()})

        if step % STEPS_BETWEEN_LOGS == 0 or step == len(loader):
            logger.info("step %d of %d  loss %.4f", step, len(loader), loss.item())
    return model


def main(config_file: str | None, settings: list[str]) -> None:
    if len(settings) % 2:
        raise nicest.UserError(f"settings come as KEY VALUE pairs, but {settings[-1]!r} is left over")
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise nicest.UserError("this loop shares no gradients among processes; tools/train_net.py does")
    cfg = nicest.load_config(config_file, dict(zip(settings[::2], settings[1::2], strict=True)))
    for key, plain in PLAIN.items():
        if attrgetter(key)(cfg) != plain:
            raise nicest.UserError(f'this loop needs {key} "{plain}"; add that, or use tools/train_net.py')
    folder = Path(cfg.OUTPUT_DIR)
    if (folder / "model.safetensors").exists() or (folder / "metrics.json").exists():
        raise nicest.UserError(f"{folder} already holds a result; choose another OUTPUT_DIR")

    run = nicest.prepare(cfg)
    model = train(run)
    nicest.save_model(run, model, folder / "model.safetensors")

    metrics = nicest.score_model(run, model)
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=1))
    for name in ("R@20", "R@50", "R@100", "mR@20", "mR@50", "mR@100", "Mean"):
        print(f"{name:<7}{metrics[name]:6.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--config-file", help="a YAML file, or a built-in recipe")
    parser.add_argument("settings", nargs="*", metavar="KEY VALUE", help="see docs/settings.md")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        main(arguments.config_file, arguments.settings)
    except nicest.UserError as error:
        sys.exit(f"error: {error}")
