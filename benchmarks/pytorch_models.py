"""PyTorch models with seeded weights, each with the inputs of one call. Nothing is downloaded."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import nn

from benchmarks.language_models import Sizes

Built = tuple[nn.Module, dict[str, Any]]  # A module, and its arguments by name.


def _classifier(build: Callable[[], nn.Module], batch: int) -> Built:
    """With the first statistics of its batch norms, a network's activations would vanish."""
    model = build()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    model.train()(torch.randn(2, 3, 224, 224))
    return model, {"x": torch.randn(batch, 3, 224, 224)}


def _bert(batch: int) -> Built:
    mask = torch.arange(128) < torch.randint(96, 129, (batch, 1))
    inputs = {"input_ids": torch.randint(30522, (batch, 128)), "attention_mask": mask.long()}
    return transformers.BertModel(transformers.BertConfig()), inputs


def _t5(batch: int) -> Built:
    ids = torch.randint(32128, (batch, 64))
    model = transformers.T5ForConditionalGeneration(transformers.T5Config())
    return model, {"input_ids": ids, "decoder_input_ids": ids[:, :16], "use_cache": False}


def _whisper(batch: int) -> Built:
    inputs = {
        "input_features": torch.randn(batch, 80, 3000),
        "decoder_input_ids": torch.randint(50257, (batch, 8)),
        "use_cache": False,
    }
    return transformers.WhisperForConditionalGeneration(transformers.WhisperConfig()), inputs


def _perceptron(*widths: int) -> nn.Sequential:
    layers = (nn.Linear(*pair) for pair in itertools.pairwise(widths))
    return nn.Sequential(*(each for layer in layers for each in (layer, nn.ReLU())))


class Dlrm(nn.Module):
    """26 tables, the products of all pairs of their bags, and the widths of MLPerf's layers."""

    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(20000, 128, mode="sum") for _ in range(26))
        for table in self.tables:
            nn.init.uniform_(table.weight, -0.05, 0.05)
        self.bottom = _perceptron(13, 512, 256, 128)
        self.top = nn.Sequential(
            _perceptron(128 + 27 * 27, 1024, 1024, 512, 256), nn.Linear(256, 1)
        )

    def forward(
        self, dense: torch.Tensor, ids: torch.Tensor, offsets: torch.Tensor
    ) -> torch.Tensor:
        bottom = self.bottom(dense)
        bags = [table(ids[index], offsets) for index, table in enumerate(self.tables)]
        features = torch.stack([bottom, *bags], 1)
        return self.top(torch.cat([bottom, (features @ features.mT).flatten(1)], 1)).sigmoid()


def _dlrm(batch: int) -> Built:
    ids = torch.randint(20000, (26, 8 * batch))
    return Dlrm(), {"dense": torch.randn(batch, 13), "ids": ids, "offsets": 8 * torch.arange(batch)}


def llama(sizes: Sizes) -> nn.Module:
    config = transformers.LlamaConfig(
        vocab_size=sizes.vocabulary,
        hidden_size=sizes.width,
        intermediate_size=sizes.hidden,
        num_hidden_layers=sizes.layers,
        num_attention_heads=sizes.heads,
        num_key_value_heads=sizes.key_heads,
        tie_word_embeddings=True,
    )
    return transformers.LlamaForCausalLM(config)


_CLASSIFIERS = {
    "resnet50": torchvision.models.resnet50,
    "mobilenet_v2": torchvision.models.mobilenet_v2,
    "efficientnet_b0": torchvision.models.efficientnet_b0,
    "convnext_tiny": torchvision.models.convnext_tiny,
    "swin_t": torchvision.models.swin_t,
    "vit_base": functools.partial(timm.create_model, "vit_base_patch16_224"),
}
MODELS: dict[str, Callable[[int], Built]] = {
    **{name: functools.partial(_classifier, build) for name, build in _CLASSIFIERS.items()},
    "bert_base": _bert,
    "t5_small": _t5,
    "whisper_tiny": _whisper,
    "dlrm": _dlrm,
}
