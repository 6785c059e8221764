"""Small models of many families, with seeded weights. Each gives a module and its inputs."""

import functools

import timm
import torch
import torchvision
import transformers
from torch import nn

FAMILIES = {}


def _with_statistics(model, x):
    """With the first statistics of its batch norms, a network's activations vanish."""
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.momentum = 1.0
    model.train()(torch.randn(8, *x.shape[1:]))
    return model.eval(), {"x": x}


def _from_torchvision(build, shape=(3, 64, 64)):
    return _with_statistics(build(), torch.randn(2, *shape))


def _from_timm(name, side=64, **options):
    return _with_statistics(timm.create_model(name, **options), torch.randn(2, 3, side, side))


def _from_transformers(name, inputs, head="Model", **options):
    config = getattr(transformers, f"{name}Config")(**options)
    return getattr(transformers, name + head)(config).eval(), inputs()


def _text():
    mask = (torch.arange(12) < torch.tensor([[12], [7]])).long()
    return {"input_ids": torch.randint(5, 90, (2, 12)), "attention_mask": mask}


def _texts():
    return _text() | {"decoder_input_ids": torch.randint(5, 90, (2, 5))}


def _speech():
    return {"input_features": torch.randn(2, 16, 40), "decoder_input_ids": _texts()["input_ids"]}


_models = torchvision.models
for _name, _build in {
    "resnet": lambda: _models.ResNet(_models.resnet.BasicBlock, [1] * 4),
    "resnext": lambda: _models.ResNet(
        _models.resnet.Bottleneck, [1] * 4, groups=4, width_per_group=4
    ),
    "densenet": lambda: _models.DenseNet(8, (2, 2), 16),
    "squeezenet": _models.squeezenet1_1,
    "shufflenet": lambda: _models.ShuffleNetV2([2, 1, 1], [8, 16, 32, 64, 64]),
    "mobilenet_v3": _models.mobilenet_v3_small,
    "swin": lambda: _models.SwinTransformer([4, 4], 16, [2, 1], [2, 4], [4, 4]),
    "vit": lambda: _models.VisionTransformer(64, 16, 1, 2, 32, 64, representation_size=8),
}.items():
    FAMILIES[f"torchvision.{_name}"] = functools.partial(_from_torchvision, _build)
FAMILIES["torchvision.r3d"] = functools.partial(
    _from_torchvision,
    lambda: _models.video.VideoResNet(
        _models.video.resnet.BasicBlock,
        [_models.video.resnet.Conv3DSimple] * 4,
        [1] * 4,
        _models.video.resnet.BasicStem,
    ),
    (3, 4, 32, 32),
)

for _name, _options in {
    "test_efficientnet": {},
    "test_convnext": {},
    "test_nfnet": {},
    "test_byobnet": {},
    "test_mambaout": {},
    "test_vit": {"img_size": 64},
    "mixer_s32_224": {"side": 224},
    "eva02_tiny_patch14_224": {"img_size": 56, "side": 56, "depth": 2},
    "poolformer_s12": {},
}.items():
    FAMILIES[f"timm.{_name.removeprefix('test_').split('_')[0]}"] = functools.partial(
        _from_timm, _name, **_options
    )

_SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "intermediate_size": 64,
}
_ENCODER = _SMALL | {"vocab_size": 100}
_DECODER = _ENCODER | {"num_key_value_heads": 2, "head": "ForCausalLM", "pad_token_id": 0}
_BOTH = {"d_model": 32, "vocab_size": 100, "pad_token_id": 0} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 64))
}
for _name, (_inputs, _options) in {
    "Bert": (_text, _ENCODER),
    "Roberta": (_text, _ENCODER),
    "DistilBert": (_text, {"dim": 32, "n_layers": 1, "n_heads": 4, "hidden_dim": 64}),
    "DebertaV2": (_text, _ENCODER | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}),
    "MPNet": (_text, _ENCODER),
    "ModernBert": (_text, _ENCODER | {"pad_token_id": 0, "num_hidden_layers": 2}),
    "CLIPText": (_text, _ENCODER | {"eos_token_id": 2}),
    "GPT2": (_text, {"n_embd": 32, "n_layer": 1, "n_head": 4, "head": "LMHeadModel"}),
    "GPTNeoX": (_text, _ENCODER),
    "Llama": (_text, _DECODER),
    "Qwen3": (_text, _DECODER | {"head_dim": 16}),
    "Gemma2": (_text, _DECODER | {"head_dim": 16, "sliding_window": 4, "num_hidden_layers": 2}),
    "Phi3": (_text, _DECODER),
    "Bloom": (_text, {"hidden_size": 32, "n_layer": 1, "n_head": 4, "vocab_size": 100}),
    "T5": (_texts, {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}),
    "Bart": (_texts, _BOTH),
    "Whisper": (_speech, _BOTH | {"num_mel_bins": 16, "max_source_positions": 20}),
    "Wav2Vec2": (
        lambda: {"input_values": torch.randn(2, 2000)},
        _SMALL | {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 16},
    ),
    "Segformer": (
        lambda: {"pixel_values": torch.randn(2, 3, 64, 64)},
        {"depths": [1] * 4, "head": "ForSemanticSegmentation", "decoder_hidden_size": 32},
    ),
}.items():
    FAMILIES[f"transformers.{_name.lower()}"] = functools.partial(
        _from_transformers, _name, _inputs, **_options
    )
