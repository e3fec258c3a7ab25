"""Hugging Face detectors of every kind with a few random weights, saved as users' folders are."""

import string

import torch
import transformers as hf

SIDE = 64
TEXT = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
SQUARE = {"size": {"height": SIDE, "width": SIDE}}
SHORTER_SIDE = {"size": {"shortest_edge": SIDE, "longest_edge": 2 * SIDE}}
THEIR_CLASSES = ("N/A", "Person", "dining table", "hot dog", "handbag", "backpack")


def save(kind, folder, seed=0):
    torch.manual_seed(seed)
    network, processor = KINDS[kind]()
    with torch.no_grad():  # many start with heads of zeros, or with so wide a spread that every score is 0 or 1
        for parameter in network.parameters():
            if parameter.ndim > 1 and parameter.numel():
                parameter.normal_(std=parameter[0].numel() ** -0.5)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def _clip_tokenizer():
    tokens = [f"{letter}{end}" for letter in string.ascii_lowercase + ".," for end in ("", "</w>")]
    tokens = ["!", *tokens, "<|startoftext|>", "<|endoftext|>"]
    return hf.CLIPTokenizer(vocab={token: place for place, token in enumerate(tokens)}, merges=[], pad_token="!")


def _owl(family):
    config = getattr(hf, f"{family}Config")(
        text_config=TEXT | {"vocab_size": 64},
        vision_config=TEXT | {"image_size": SIDE, "patch_size": 8, "hidden_size": 24},
        projection_dim=16,
    )
    processor = getattr(hf, f"{family}Processor")(getattr(hf, f"{family}ImageProcessor")(**SQUARE), _clip_tokenizer())
    return getattr(hf, f"{family}ForObjectDetection")(config), processor


def _backbone():
    return hf.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[2, 3, 4])


def _closed(family, processor, **settings):
    config = getattr(hf, f"{family}Config")(id2label=dict(enumerate(THEIR_CLASSES)), **settings)
    return getattr(hf, f"{family}ForObjectDetection")(config), processor


def _grounding_dino():
    tokens = [f"[unused{place}]" for place in range(1100)]  # the network has BERT's ids of these built in
    tokens[0], tokens[100:103], tokens[1012] = "[PAD]", ["[UNK]", "[CLS]", "[SEP]"], "."
    tokens[200:207] = ["person", "table", "dog", "bag", "traffic", "light", "sky"]
    config = hf.GroundingDinoConfig(
        backbone_config=_backbone(), text_config=TEXT | {"vocab_size": 1100}, num_queries=10, max_text_len=12, **DECODER
    )
    tokenizer = hf.BertTokenizer(vocab={token: place for place, token in enumerate(tokens)})
    processor = hf.GroundingDinoProcessor(hf.GroundingDinoImageProcessor(**SHORTER_SIDE), tokenizer)
    return hf.GroundingDinoForObjectDetection(config), processor


def _omdet_turbo():
    """As released: on timm's Swin, which is built for one size."""
    config = hf.OmDetTurboConfig(
        image_size=SIDE,
        text_config=hf.CLIPTextConfig(**TEXT, vocab_size=64, bos_token_id=57, eos_token_id=58),
        vision_features_channels=[32] * 3,
        num_queries=10,
        decoder_num_layers=2,
        **dict.fromkeys(["text_projection_in_dim", "text_projection_out_dim", "class_embed_dim"], 16),
        **dict.fromkeys(["encoder_dim_feedforward", "decoder_dim_feedforward", "task_encoder_hidden_dim"], 16),
        encoder_hidden_dim=32,
        decoder_hidden_dim=32,
    )
    processor = hf.OmDetTurboProcessor(hf.DetrImageProcessor(**SQUARE, do_pad=False), _clip_tokenizer())
    return hf.OmDetTurboForObjectDetection(config), processor


KINDS = {
    "owlvit": lambda: _owl("OwlViT"),
    "owlv2": lambda: _owl("Owlv2"),
    "detr": lambda: _closed(
        "Detr", hf.DetrImageProcessor(**SHORTER_SIDE), backbone_config=_backbone(), num_queries=10, **DECODER
    ),
    "rt_detr": lambda: _closed(
        "RTDetr",
        hf.RTDetrImageProcessor(**SQUARE),
        backbone_config=_backbone(),
        encoder_in_channels=[8] * 3,
        encoder_hidden_dim=32,
        decoder_in_channels=[32] * 3,
        num_queries=10,
        **DECODER,
    ),
    "yolos": lambda: _closed(
        "Yolos", hf.YolosImageProcessor(**SHORTER_SIDE), image_size=[SIDE, SIDE], num_detection_tokens=10, **TEXT
    ),
    "grounding_dino": _grounding_dino,
    "omdet_turbo": _omdet_turbo,
}
