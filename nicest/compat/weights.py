"""The reference's tensors under our names and in our layout.

A tensor that no rule knows keeps its name, so that a strict load refuses it by that name.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

Weights = dict[str, Tensor]
_Rules = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]

DETECTOR = "frozen.detector."
_RELATION = "roi_heads.relation."
_HEAD = _RELATION + "predictor."
_CONTEXT = _HEAD + "context_layer."

# Dropped: aliases of tensors that are saved under another name too, and running means that the reference never reads.
_UNUSED = re.compile(r"decoderLSTM\.embed_(out_)?layer\.|(untreated_(obj_)?feat|avg_post_ctx)$")

_DETECTOR_RULES: _Rules = (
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

_ENCODER_RULES: _Rules = (
    (r"^box_feature_extractor", "object_mlp"),
    (r"^union_feature_extractor\.feature_extractor\.pooler\.reduce_channel\.0", "merge_levels"),
    (r"^union_feature_extractor\.feature_extractor", "union_mlp"),
    (r"^union_feature_extractor\.rect_conv", "layout"),
    (r"^union_feature_extractor\.spatial_fc", "layout_mlp"),
)

_CONTEXT_RULES: _Rules = (
    (r"^obj_embed1", "given_class"),
    (r"^obj_embed2", "decoded_class"),
    (r"^(pos|bbox)_embed", "position"),
    (r"^untreated_dcd_feat", "mean_to_decode.value"),
    (r"^untreated_edg_feat", "mean_decoded.value"),
    (r"^(obj_ctx_rnn|context_obj)", "object_context"),
    (r"^(edge_ctx_rnn|context_edge)", "edge_context"),
    # Motifs
    (r"(?<=_context)(?=\.(weight|bias)_[ih]h_l)", ".lstm"),
    (r"^lin_obj_h", "object_context.merge"),
    (r"^lin_edge_h", "edge_context.merge"),
    (r"^decoder_rnn\.obj_embed", "decoder.label_above"),
    (r"^decoder_rnn\.out(_obj)?", "decoder.classify"),
    (r"^decoder_rnn\.input_linearity", "decoder.lstm.from_input"),
    (r"^decoder_rnn\.state_linearity", "decoder.lstm.from_states.0"),
    # VCTree
    (r"^decoder_rnn\.decoderLSTM", "decoder.lstm"),
    (r"multi_layer_lstm\.(\d+)\.treeLSTM_foreward\.treeLSTM", r"upward.\1"),
    (r"multi_layer_lstm\.(\d+)\.treeLSTM_backward\.treeLSTM", r"downward.\1"),
    (r"\.ioff?ux", ".from_input"),
    (r"\.(iofuh|ioffuh_left)", ".from_states.0"),
    (r"\.ioffuh_right", ".from_states.1"),
    (r"^bi_freq_prior\.weight", "links.class_prior"),
    (r"^(box|overlap)_embed", r"links.\1"),
    (r"^obj_reduce", "links.look"),
    (r"^emb_reduce", "links.kind"),
    (r"^score_pre", "links.mix"),
    (r"^score_sub", "links.as_child"),
    (r"^score_obj", "links.as_parent"),
    (r"^vision_prior", "links.gate"),
    # Transformer
    (r"^lin_obj\.", "object_context.project."),
    (r"^lin_edge\.", "edge_context.project."),
    (r"^out_obj", "decoder"),
    (r"layer_stack", "layers"),
    (r"slf_attn\.w_qs", "query"),
    (r"slf_attn\.w_ks", "key"),
    (r"slf_attn\.w_vs", "value"),
    (r"slf_attn\.fc", "gather"),
    (r"slf_attn\.layer_norm", "after_attention"),
    (r"pos_ffn\.w_1", "expand"),
    (r"pos_ffn\.w_2", "contract"),
    (r"pos_ffn\.layer_norm", "after_mlp"),
)

_HEAD_RULES: _Rules = (
    (r"^post_emb", "pair.roles"),
    (r"^post_cat(\.0)?", "pair.join"),
    (r"^up_dim", "widen"),
    (r"^rel_compress", "classify"),
    (r"^freq_bias\.obj_baseline\.weight", "frequency.bias"),
    (r"^vis_compress", "from_look"),
    (r"^ctx_gate_fc", "gate"),
    (r"^spt_emb", "spatial"),
    (r"^untreated_spt", "mean_boxes.value"),
    (r"^untreated_conv_spt", "mean_layout.value"),
)


@dataclass(frozen=True)
class ReferenceLayers:
    """How a model's layers are named in the reference, or in a fork of it. Names start below its predictor."""

    marker: str  # a tensor that no other model has
    renames: Mapping[str, str | None]  # from a layer to its place under `context` or `head`; None drops it
    widths: Mapping[str, str] = field(default_factory=dict)  # settings that it fixes, each as wide as a tensor's rows
    by_predicate: str = ""  # a tensor with a row for each predicate, if it has none of the usual classifiers

    def is_in(self, saved: Mapping[str, Tensor]) -> bool:
        return _HEAD + self.marker in saved

    def settings(self, saved: Mapping[str, Tensor]) -> dict[str, int]:
        return {key: saved[_HEAD + name].shape[-1] for key, name in self.widths.items()}

    def take(self, saved: Weights) -> Weights:
        """Remove the tensors that it knows from `saved`, and give them under our names."""
        taken = {}
        for theirs, ours in self.renames.items():
            for name in [name for name in saved if f"{name}.".startswith(f"{_HEAD}{theirs}.")]:
                tensor = saved.pop(name)
                if ours:
                    taken[f"relation.{ours}{name.removeprefix(_HEAD + theirs)}"] = tensor
        return taken


def detector_weights(saved: Mapping[str, Tensor]) -> Weights:
    """The detector of a detector's or a relation model's checkpoint."""
    weights = {name: tensor for name, tensor in saved.items() if not name.startswith(_RELATION)}
    anchors = sorted(name for name in weights if name.startswith("rpn.anchor_generator.cell_anchors."))
    if anchors:
        weights["rpn.cell_anchors"] = torch.stack([weights.pop(name) for name in anchors])
    return {DETECTOR + _renamed(name, _DETECTOR_RULES): tensor for name, tensor in weights.items()}


def relation_weights(saved: Mapping[str, Tensor], layers: ReferenceLayers | None = None) -> Weights:
    """The trained half of a relation model's checkpoint. `layers` goes before the rules that all models share."""
    saved = dict(saved)
    weights = layers.take(saved) if layers else {}
    # The reference's ctx_compress is another layer in each predictor.
    causal = f"{_HEAD}vis_compress.weight" in saved
    if causal:
        ctx_compress = "from_context"
    elif f"{_HEAD}rel_compress.weight" in saved:
        ctx_compress = "skip"
    else:
        ctx_compress = "classify"
    head_rules = (*_HEAD_RULES, (r"^ctx_compress", ctx_compress))
    parts = ((_CONTEXT, "context", _CONTEXT_RULES), (_HEAD, "head", head_rules), (_RELATION, "encoder", _ENCODER_RULES))

    for name, tensor in saved.items():
        for prefix, part, rules in parts:
            if name.startswith(prefix) and not _UNUSED.search(name):
                weights[f"relation.{part}.{_renamed(name.removeprefix(prefix), rules)}"] = tensor
                break
    _convert_running_means(weights, causal)
    _fuse_lstm_inputs(weights, motifs_decoder=f"{_CONTEXT}decoder_rnn.input_linearity.weight" in saved)
    _reshape(weights)
    return weights


def predicate_count(saved: Mapping[str, Tensor], layers: ReferenceLayers | None = None) -> int | None:
    """How many predicates a checkpoint knows, the background included. None for a detector's."""
    names = [layers.by_predicate] if layers and layers.by_predicate else ["rel_compress.weight", "ctx_compress.weight"]
    return next((len(saved[_HEAD + name]) for name in names if _HEAD + name in saved), None)


def _renamed(name: str, rules: _Rules) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def _convert_running_means(weights: Weights, causal: bool) -> None:
    """Drop the running means that the model does not use. The others get a count of updates, which ours have.

    The count is large, so that they go on as the slow moving averages that they were in the reference.
    """
    separate_layout = "relation.encoder.layout_mlp.0.weight" in weights
    for name in [name for name in weights if re.search(r"\.mean_\w+\.value$", name)]:
        if causal and (separate_layout or "mean_layout" not in name):
            weights[name.removesuffix("value") + "updates"] = torch.tensor(10**9)
        else:
            del weights[name]


def _fuse_lstm_inputs(weights: Weights, motifs_decoder: bool) -> None:
    """Bring both kinds of cell into the layout of HighwayLSTM.

    A tree LSTM's highway projection `px` joins its gates' layer, and the gates of Motifs' decoder change their order.
    """
    for name in list(weights):
        gates = name.replace(".px.", ".from_input.")
        if gates != name and gates in weights:
            weights[gates] = torch.cat([weights[gates], weights.pop(name)])
        elif motifs_decoder and ".decoder.lstm." in name:  # its output gate is the fourth, and ours the second
            input_gate, forget, candidate, output, *rest = weights[name].chunk(6 if "from_input" in name else 5)
            weights[name] = torch.cat([input_gate, output, forget, candidate, *rest])


def _reshape(weights: Weights) -> None:
    for name, tensor in weights.items():
        if name.endswith((".expand.weight", ".contract.weight")):  # convolutions of width 1
            weights[name] = tensor.squeeze(2)
        elif name.endswith("frequency.bias"):
            weights[name] = tensor.unflatten(0, (round(len(tensor) ** 0.5), -1))
        elif name.endswith("class_prior"):
            weights[name] = tensor.view(round(tensor.numel() ** 0.5), -1)
        elif name.endswith("edge_context.project.weight"):  # the reference's Transformer has the class last; ours first
            weights[name] = tensor.roll(weights["relation.context.decoded_class.weight"].shape[1], dims=1)
