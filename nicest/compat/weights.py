"""The reference's tensors under our names and in our layout.

These are the layers that models share. Each model's own file has the names of the rest, as its `REFERENCE`.
A tensor that no rule knows keeps its name, so that a strict load refuses it by that name.
"""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from sgg.models.layers.reference import PREDICTOR, Patterns, ReferenceLayers, Weights
from sgg.registry import CONTEXTS, HEADS

DETECTOR = "frozen.detector."
FREQUENCY_BIAS = "relation.head.frequency.bias"
_RELATION = "roi_heads.relation."
_CONTEXT = PREDICTOR + "context_layer."

# Dropped: aliases of tensors that are saved under another name too, and running means that the reference never reads.
_UNUSED = re.compile(r"decoderLSTM\.embed_(out_)?layer\.|(untreated_(obj_)?feat|avg_post_ctx)$")

_DETECTOR_RULES: Patterns = (
    (r"^backbone\.body\.(stem\.)?", "backbone.body."),
    (
        r"^backbone\.fpn\.fpn_(inner|layer)(\d)",
        lambda found: f"backbone.pyramid.{found[1]}_blocks.{int(found[2]) - 1}.0",
    ),
    (r"^rpn\.anchor_generator\.", "rpn."),
    (r"^rpn\.head\.conv", "rpn.conv"),
    (r"^rpn\.head\.cls_logits", "rpn.objectness"),
    (r"^rpn\.head\.bbox_pred", "rpn.regress"),
    (r"^roi_heads\.box\.feature_extractor", "box_head.mlp"),
    (r"^roi_heads\.box\.predictor\.cls_score", "box_head.classify"),
    (r"^roi_heads\.box\.predictor\.bbox_pred", "box_head.regress"),
)

_ENCODER_RULES: Patterns = (
    (r"^box_feature_extractor", "object_mlp"),
    (r"^union_feature_extractor\.feature_extractor\.pooler\.reduce_channel\.0", "merge_levels"),
    (r"^union_feature_extractor\.feature_extractor", "union_mlp"),
    (r"^union_feature_extractor\.rect_conv", "layout"),
    (r"^union_feature_extractor\.spatial_fc", "layout_mlp"),
)


_CONTEXT_RULES: Patterns = (
    (r"^obj_embed1", "given_class"),
    (r"^obj_embed2", "decoded_class"),
    (r"^(pos|bbox)_embed", "position"),
    (r"^untreated_dcd_feat", "mean_to_decode.value"),
    (r"^untreated_edg_feat", "mean_decoded.value"),
    (r"^decoder_rnn\.obj_embed", "decoder.label_above"),
    (r"^decoder_rnn\.out(_obj)?", "decoder.classify"),
)

_HEAD_RULES: Patterns = (
    (r"^post_emb", "pair.roles"),
    (r"^post_cat(\.0)?", "pair.join"),
    (r"^up_dim", "widen"),
    (r"^(rel|ctx)_compress", "classify"),
    (r"^freq_bias\.obj_baseline\.weight", "frequency.bias"),
)


def detector_weights(saved: Mapping[str, Tensor]) -> Weights:
    """The detector of a detector's or a relation model's checkpoint."""
    weights = {name: tensor for name, tensor in saved.items() if not name.startswith(_RELATION)}
    anchors = sorted(name for name in weights if name.startswith("rpn.anchor_generator.cell_anchors."))
    if anchors:
        weights["rpn.cell_anchors"] = torch.stack([weights.pop(name) for name in anchors])
    return {DETECTOR + _renamed(name, _DETECTOR_RULES): tensor for name, tensor in weights.items()}


def relation_weights(saved: Mapping[str, Tensor]) -> Weights:
    """The trained half of a relation model's checkpoint. A model's own names go before the rules that all share."""
    models, saved = _models_in(saved), dict(saved)
    weights: Weights = {}
    for model in models:
        weights |= model.take(saved)
    of_context = [*_CONTEXT_RULES, *(pattern for model in models for pattern in model.patterns)]
    parts = [
        (_CONTEXT, "context", of_context),
        (PREDICTOR, "head", _HEAD_RULES),
        (_RELATION, "encoder", _ENCODER_RULES),
    ]
    for name, tensor in saved.items():
        for prefix, part, rules in parts:
            if name.startswith(prefix) and not _UNUSED.search(name):
                weights[f"relation.{part}.{_renamed(name.removeprefix(prefix), rules)}"] = tensor
                break
    if (bias := weights.get(FREQUENCY_BIAS)) is not None:
        weights[FREQUENCY_BIAS] = bias.unflatten(0, (round(len(bias) ** 0.5), -1))
    for model in models:
        if model.convert:
            model.convert(weights)
    return {name: tensor for name, tensor in weights.items() if not _is_unused_mean(name, weights)}


def fixed_widths(saved: Mapping[str, Tensor]) -> dict[str, int]:
    """The settings that a checkpoint's tensors dictate, by key."""
    return {key: width for model in _models_in(saved) for key, width in model.settings(saved).items()}


def predicate_count(saved: Mapping[str, Tensor]) -> int | None:
    """How many predicates a checkpoint knows, the background included. None for a detector's."""
    names = [*(model.by_predicate for model in _models_in(saved)), "rel_compress.weight", "ctx_compress.weight"]
    return next((len(saved[PREDICTOR + name]) for name in names if PREDICTOR + name in saved), None)


def _models_in(saved: Mapping[str, Tensor]) -> list[ReferenceLayers]:
    """Those of the registered context and head that the tensors are from, a plug-in's first."""
    parts = sorted([*CONTEXTS.all(), *HEADS.all()], key=lambda part: part.is_built_in)
    return [layers for part in parts if (layers := part.traits.get("reference")) and layers.is_in(saved)]


def _is_unused_mean(name: str, weights: Weights) -> bool:
    """The reference keeps running means in every model, but only the causal head reads them and gives them a count."""
    return bool(re.search(r"\.mean_\w+\.value$", name)) and name.removesuffix("value") + "updates" not in weights


def _renamed(name: str, rules: Patterns) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name
