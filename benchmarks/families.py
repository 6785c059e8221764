"""A small model of each family in keras.applications and keras-hub, with random weights."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
from keras_hub import layers as parts
from keras_hub import models as hub

SIDE = 128
TOKENS = 128
_IMAGE = (SIDE, SIDE, 3)

_APPLICATIONS = (
    "ConvNeXtTiny DenseNet121 EfficientNetB0 EfficientNetV2B0 InceptionResNetV2 InceptionV3 "
    "MobileNet MobileNetV2 MobileNetV3Small NASNetMobile ResNet50 ResNet50V2 VGG16 Xception"
)

# For any required argument, under each of the names that it has.
_SIZES: dict[str, Any] = {
    "vocabulary_size vocab_size": 2000,
    "num_layers encoder_num_layers decoder_num_layers num_layers_enc num_layers_dec": 2,
    "hidden_dim hidden_size embedding_dim embed_dim filter_dim projection_dim": 256,
    "intermediate_dim mlp_dim moe_intermediate_dim shared_expert_intermediate_dim": 1024,
    "moe_intermediate_size shared_expert_intermediate_size": 1024,
    "num_heads num_query_heads num_attention_heads encoder_num_heads decoder_num_heads": 4,
    "num_key_value_heads top_k": 2,
    "head_dim head_size": 64,
    "num_experts": 4,
    "patch_size": 16,
    "image_size": SIDE,
}
_BY_NAME = {name: size for names, size in _SIZES.items() for name in names.split()}


def make(kind: Any, **given: Any) -> Any:
    parameters = inspect.signature(kind.__init__).parameters.values()
    sizes = {
        p.name: _BY_NAME[p.name] for p in parameters if p.default is p.empty and p.name in _BY_NAME
    }
    image = {p.name: _IMAGE for p in parameters if p.name in ("image_shape", "input_shape")}
    return kind(**sizes | image | given)


def _stacks(**lists: Any) -> dict[str, Any]:
    return {f"stackwise_{name}": value for name, value in lists.items()}


def _resnet(**options: Any) -> Any:
    stacks = _stacks(num_filters=[64, 64, 128, 256], num_blocks=[1] * 4, num_strides=[1, 2, 2, 2])
    stem = {"input_conv_filters": [64], "input_conv_kernel_sizes": [7]}
    return make(hub.ResNetBackbone, block_type="basic_block", **stem, **stacks, **options)


def _mit() -> Any:
    sizes = {
        "depths": [1, 1],
        "num_heads": [1, 2],
        "sr_ratios": [8, 4],
        "patch_sizes": [7, 3],
        "strides": [4, 2],
    }
    layerwise = {f"layerwise_{name}": value for name, value in sizes.items()}
    return make(hub.MiTBackbone, hidden_dims=[32, 64], max_drop_path_rate=0.1, **layerwise)


def _vitdet() -> Any:
    return make(hub.ViTDetBackbone, global_attention_layer_indices=[1], window_size=4)


def _dinov2(**options: Any) -> Any:
    return make(hub.DINOV2Backbone, position_embedding_shape=(256, 256, 3), **options)


_TEXT = (
    "Albert Bart Bert Bloom DebertaV3 DistilBert ESM2 EdRec Electra FNet Falcon GPT2 GPTNeoX Gemma "
    "Gemma3 GptOss Llama Mistral Mixtral OPT Phi3 Qwen Qwen3 Qwen3Moe Qwen3_5 QwenMoe RWKV7 "
    "Roberta RoformerV2 T5 XLMRoberta XLNet"
)
_PLAIN = f"{_TEXT} Whisper Moonshine DINOV3 DeiT"

_OTHERS: dict[str, Callable[[], Any]] = {
    "BASNet": lambda: make(
        hub.BASNetBackbone, image_encoder=_resnet(image_shape=(None, None, 3)), num_classes=1
    ),
    "CLIP": lambda: make(
        hub.CLIPBackbone,
        vision_encoder=make(hub.CLIPVisionEncoder),
        text_encoder=make(hub.CLIPTextEncoder, max_sequence_length=TOKENS),
    ),
    "CSPNet": lambda: make(
        hub.CSPNetBackbone,
        stem_filters=32,
        stem_kernel_size=3,
        stem_strides=1,
        block_type="dark_block",
        stage_type="csp",
        expand_ratio=[2.0, 1.0],
        bottle_ratio=[0.5, 1.0],
        block_ratio=[1.0, 0.5],
        down_growth=True,
        **_stacks(depth=[1, 2], strides=2, num_filters=[64, 128]),
    ),
    "DINOV2": _dinov2,
    "DeepLabV3": lambda: make(
        hub.DeepLabV3Backbone,
        image_encoder=_resnet(),
        spatial_pyramid_pooling_key="P4",
        upsampling_size=4,
        dilation_rates=[2, 4],
        low_level_feature_key="P2",
    ),
    "DenseNet": lambda: make(hub.DenseNetBackbone, **_stacks(num_repeats=[3, 4, 4])),
    "DepthAnything": lambda: make(
        hub.DepthAnythingBackbone,
        image_encoder=_dinov2(num_layers=4, apply_layernorm=True),
        reassemble_factors=[4, 2, 1, 0.5],
        neck_hidden_dims=[32, 64, 128, 256],
        fusion_hidden_dim=64,
        head_hidden_dim=32,
        head_in_index=-1,
        feature_keys=[f"stage{i}" for i in range(1, 5)],
    ),
    "EfficientNet": lambda: make(
        hub.EfficientNetBackbone,
        **_stacks(
            kernel_sizes=[3, 5],
            num_repeats=[2, 2],
            input_filters=[24, 48],
            output_filters=[48, 96],
            expansion_ratios=[4, 4],
            squeeze_and_excite_ratios=[0, 0.25],
            strides=[2, 2],
            block_types=["fused", "unfused"],
            width_coefficients=[1, 1],
            depth_coefficients=[1, 1],
            force_input_filters=[0, 0],
            nores_option=[False, False],
        ),
    ),
    "HGNetV2": lambda: make(
        hub.HGNetV2Backbone,
        depths=[1, 1],
        embedding_size=32,
        hidden_sizes=[64, 128],
        stem_channels=[3, 16, 32],
        hidden_act="relu",
        use_learnable_affine_block=True,
        apply_downsample=[False, True],
        use_lightweight_conv_block=[False, True],
        **_stacks(stage_filters=[[32, 16, 64, 1, 3, 3], [64, 32, 128, 1, 3, 5]]),
    ),
    "MiT": _mit,
    "MobileNet": lambda: make(
        hub.MobileNetBackbone,
        output_num_filters=256,
        depthwise_filters=16,
        depthwise_stride=2,
        depthwise_residual=False,
        last_layer_filter=288,
        input_activation="hard_swish",
        output_activation="hard_swish",
        input_num_filters=16,
        squeeze_and_excite=0.5,
        **_stacks(
            expansion=[[72, 88], [96, 240]],
            num_blocks=[2, 2],
            num_filters=[[24, 24], [40, 40]],
            kernel_size=[[3, 3], [5, 5]],
            num_strides=[[2, 1], [2, 1]],
            se_ratio=[[None, None], [0.25, 0.25]],
            activation=[["relu"] * 2, ["hard_swish"] * 2],
            padding=[[1, 1], [2, 2]],
        ),
    ),
    "PaliGemma": lambda: make(
        hub.PaliGemmaBackbone,
        vit_patch_size=16,
        vit_num_heads=4,
        vit_hidden_dim=256,
        vit_num_layers=2,
    ),
    "ResNet": _resnet,
    "RetinaNet": lambda: make(
        hub.RetinaNetBackbone, image_encoder=_resnet(), min_level=3, max_level=7, use_p5=True
    ),
    "SAM": lambda: hub.SAMBackbone(
        _vitdet(),
        parts.SAMPromptEncoder(
            hidden_size=256, image_embedding_size=(8, 8), input_image_size=(SIDE, SIDE)
        ),
        parts.SAMMaskDecoder(hidden_size=256, num_layers=2, intermediate_dim=1024, num_heads=8),
    ),
    "SegFormer": lambda: hub.SegFormerBackbone(_mit(), projection_filters=128),
    "SigLIP": lambda: hub.SigLIPBackbone(
        make(hub.SigLIPVisionEncoder), make(hub.SigLIPTextEncoder, max_sequence_length=TOKENS)
    ),
    "SwinTransformer": lambda: make(
        hub.SwinTransformerBackbone,
        embed_dim=96,
        depths=[2, 2],
        num_heads=[3, 6],
        window_size=8,
        patch_size=4,
    ),
    "VGG": lambda: make(hub.VGGBackbone, **_stacks(num_repeats=[2, 2], num_filters=[32, 64])),
    "ViT": lambda: make(hub.ViTBackbone, patch_size=(16, 16)),
    "ViTDet": _vitdet,
    "VideoPrism": lambda: make(
        hub.VideoPrismBackbone,
        num_frames=4,
        num_spatial_layers=2,
        num_temporal_layers=1,
        num_auxiliary_layers=0,
    ),
    "Xception": lambda: make(
        hub.XceptionBackbone,
        **_stacks(conv_filters=[[32, 64], [128, 128], [256, 256]], pooling=[False, True, False]),
    ),
}


def _backbone(name: str) -> Any:
    return make(getattr(hub, f"{name}Backbone"))


FAMILIES: dict[str, Callable[[], Any]] = {
    **{
        f"applications.{name}": partial(
            getattr(keras.applications, name), weights=None, input_shape=_IMAGE
        )
        for name in _APPLICATIONS.split()
    },
    **{f"hub.{name}": partial(_backbone, name) for name in _PLAIN.split()},
    **{f"hub.{name}": build for name, build in _OTHERS.items()},
}


# Those of SAM's prompts and of Moonshine's second of sound. Any other is a number of tokens.
_OPEN_SIZES = {
    **dict.fromkeys(("points", "labels"), (2,)),
    "boxes": (1,),
    "masks": (1, SIDE // 4),
    "encoder_input_values": (16000,),
}


def inputs_of(model: Any) -> Any:
    """One example. Ids are small, and masks are all ones."""
    rng = np.random.default_rng(0)

    def array(x: Any) -> np.ndarray:
        sizes = _OPEN_SIZES.get(x.name, (TOKENS,))
        shape = [1, *(size or sizes[min(i, len(sizes) - 1)] for i, size in enumerate(x.shape[1:]))]
        if "padding" in x.name or "attention_mask" in x.name:
            return np.ones(shape, x.dtype)
        if "float" in x.dtype:
            return rng.standard_normal(shape).astype(x.dtype)
        return rng.integers(0, 2, shape).astype(x.dtype)

    return keras.tree.map_structure(array, model.input)
