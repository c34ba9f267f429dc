"""Exports the benchmark models, each as NAME.onnx with NAME.inputs.npz.

    pip install torch transformers onnxscript
    python benchmarks/native/export.py FOLDER [--suite SUITE] [NAME ...]

Trained weights come from the Hugging Face hub. A model made from a configuration has seeded ones.
"""

from __future__ import annotations

import argparse
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import networks
import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

Feeds = dict[str, torch.Tensor]
MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


@dataclass(frozen=True)
class Case:
    #: Gives a network, or the path of a published ONNX file.
    source: Callable[[], Any]
    feeds: Callable[[], Feeds]
    #: Whether to use torch.export; the older exporter traces, and spells operators differently.
    dynamo: bool = False
    #: The names of the axes that stay dynamic, by input and axis.
    dynamic: dict[str, dict[int, str]] | None = None


def pictures(batch: int = 1, height: int = 224, width: int = 224) -> Callable[[], Feeds]:
    return lambda: {"pixel_values": torch.randn(batch, 3, height, width)}


def tokens(length: int, batch: int = 1, segments: bool = True) -> Callable[[], Feeds]:
    def feeds() -> Feeds:
        ids = torch.randint(1000, 20000, (batch, length))
        real = (torch.arange(length) < length * 7 // 8).long().repeat(batch, 1)
        extra = {"token_type_ids": torch.zeros_like(ids)} if segments else {}
        return {"input_ids": ids, "attention_mask": real, **extra}

    return feeds


def phonemes() -> Feeds:
    """The two scales of noise are zero, so that every engine gives the same sound."""
    scales = torch.tensor([0.0, 1.0, 0.0])
    return {
        "input": torch.randint(1, 100, (1, 40)),
        "input_lengths": torch.tensor([40]),
        "scales": scales,
    }


def cached_step(new: int = 4, past: int = 20) -> Feeds:
    config = transformers.AutoConfig.from_pretrained(SMOLLM2)
    shape = 1, config.num_key_value_heads, past, config.head_dim
    names = (f"past.{n}.{x}" for n in range(config.num_hidden_layers) for x in ("key", "value"))
    return {
        "input_ids": torch.randint(1000, 20000, (1, new)),
        "attention_mask": torch.ones(1, past + new, dtype=torch.int64),
        "position_ids": torch.arange(past, past + new).unsqueeze(0),
        **{name: torch.randn(shape) for name in names},
    }


class _CachedDecoder(torch.nn.Module):
    """Takes each layer's keys and values after the tokens, and gives them after the logits."""

    def __init__(self, repository: str) -> None:
        super().__init__()
        self.network = trained("ForCausalLM", repository, attn_implementation="eager")()

    def forward(self, *values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ids, mask, positions, *past = values
        cache = transformers.DynamicCache(zip(past[::2], past[1::2]))
        logits = self.network(ids, mask, positions, cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def trained(task: str, repository: str, **settings: Any) -> Callable[[], Any]:
    loader = getattr(transformers, f"AutoModel{task}")
    return partial(loader.from_pretrained, repository, dtype=torch.float32, **settings)


def untrained(
    family: str, task: str = "ForImageClassification", **settings: Any
) -> Callable[[], Any]:
    def network() -> Any:
        config = getattr(transformers, f"{family}Config")(**{"num_labels": 1000} | settings)
        return getattr(transformers, f"AutoModel{task}").from_config(config)

    return with_statistics(network) if task else network


def with_statistics(make: Callable[[], Any], batch: int = 8) -> Callable[[], Any]:
    """One batch sets the norms' statistics, so that activations keep an ordinary size."""

    def network() -> Any:
        model = make()
        for norm in model.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = None
        with torch.no_grad():
            model.train()(*pictures(batch)().values())
        return model

    return network


def sound(seconds: int) -> Callable[[], Feeds]:
    return lambda: {"input_values": torch.randn(1, 16_000 * seconds)}


def small_resnet(*widths: int) -> Callable[[], Any]:
    layout = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": list(widths)}
    return untrained("ResNet", embedding_size=widths[0], **layout)


RESNET18 = small_resnet(64, 128, 256, 512)
RESNET50 = trained("ForImageClassification", "microsoft/resnet-50")
BERT = trained("", "google-bert/bert-base-uncased")
EMBEDDER = partial(hf_hub_download, MINILM, "onnx/model.onnx")
QUANTIZED_EMBEDDER = partial(hf_hub_download, MINILM, "onnx/model_quantized.onnx")
decoder = partial(trained, "ForCausalLM", use_cache=False)

SUITES = {
    "standard": {
        "resnet18": Case(RESNET18, pictures(), dynamo=True),
        "resnet50": Case(RESNET50, pictures()),
        "mobilenetv2": Case(untrained("MobileNetV2"), pictures()),
        "convnext-tiny": Case(
            untrained("ConvNext", layer_scale_init_value=0.5), pictures(), dynamo=True
        ),
        "vit-base": Case(
            trained("ForImageClassification", "google/vit-base-patch16-224"), pictures()
        ),
        "minilm": Case(EMBEDDER, tokens(128)),
        "minilm-int8": Case(QUANTIZED_EMBEDDER, tokens(128)),
        "bert-base": Case(BERT, tokens(128), dynamo=True),
        "distilgpt2": Case(
            decoder("distilbert/distilgpt2"), tokens(64, segments=False), dynamo=True
        ),
        "smollm2": Case(decoder(SMOLLM2), tokens(32, segments=False), dynamo=True),
        "whisper-encoder": Case(
            lambda: trained("", "openai/whisper-tiny")().encoder,
            lambda: {"input_features": torch.randn(1, 80, 3000)},
        ),
    },
    "shapes": {
        "resnet50-batch8": Case(RESNET50, pictures(8)),
        "resnet50-321x481": Case(RESNET50, pictures(1, 321, 481)),
        "mobilenetv2-321x481": Case(untrained("MobileNetV2"), pictures(1, 321, 481)),
        "resnet18-odd-channels": Case(small_resnet(44, 90, 183, 371), pictures()),
        "mobilenetv2-odd-channels": Case(
            untrained("MobileNetV2", depth_multiplier=0.8, depth_divisible_by=2), pictures()
        ),
        "minilm-batch8": Case(EMBEDDER, tokens(128, batch=8)),
        "minilm-17": Case(EMBEDDER, tokens(17)),
        "minilm-384": Case(EMBEDDER, tokens(384)),
        "bert-base-17": Case(BERT, tokens(17)),
        "bert-base-384": Case(BERT, tokens(384)),
    },
    "architectures": {
        "efficientnet-b0": Case(
            untrained(
                "EfficientNet",
                width_coefficient=1.0,
                depth_coefficient=1.0,
                hidden_dim=1280,
                initializer_range=0.5,
            ),
            pictures(),
        ),
        "regnet-y": Case(untrained("RegNet"), pictures()),
        "swin-tiny": Case(untrained("Swin"), pictures()),
        "segformer-b0": Case(
            untrained("Segformer", "ForSemanticSegmentation", num_labels=150), pictures(1, 512, 512)
        ),
        "wav2vec2-base": Case(trained("", "facebook/wav2vec2-base-960h"), sound(4)),
        "conformer": Case(
            untrained(
                "Wav2Vec2Conformer",
                "",
                hidden_size=256,
                num_attention_heads=4,
                intermediate_size=1024,
                conv_dim=[128] * 7,
            ),
            sound(6),
        ),
        "detector": Case(with_statistics(networks.Detector, batch=1), pictures(1, 640, 640)),
        "unet": Case(with_statistics(networks.UNet), pictures(1, 256, 256)),
        "lstm": Case(networks.Tagger, lambda: {"ids": torch.randint(20_000, (1, 100))}),
    },
    "traffic": {
        "minilm": Case(EMBEDDER, tokens(128)),
        "minilm-int8": Case(QUANTIZED_EMBEDDER, tokens(128)),
        "resnet50": Case(
            RESNET50, pictures(), dynamic={"pixel_values": {0: "batch", 2: "height", 3: "width"}}
        ),
        "piper": Case(partial(hf_hub_download, "rhasspy/piper-voices", VOICE), phonemes),
        "smollm2-kv": Case(lambda: _CachedDecoder(SMOLLM2), cached_step, dynamo=True),
    },
}


class _Positional(torch.nn.Module):
    def __init__(self, network: Any, names: list[str]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *values: torch.Tensor) -> torch.Tensor:
        return self.network(**dict(zip(self.names, values)), return_dict=True).to_tuple()[0]


def export(case: Case, path: Path) -> None:
    torch.manual_seed(0)
    source, feeds = case.source(), case.feeds()
    if isinstance(source, str):
        shutil.copyfile(source, path)
    else:
        # Each engine gets the graph as it was written, with none of the exporter's own folding.
        plain = (
            {"optimize": False}
            if case.dynamo
            else {"do_constant_folding": False, "opset_version": 17}
        )
        if isinstance(source, _CachedDecoder):
            lengths = ({x.ndim // 2: torch.export.Dim.DYNAMIC} for x in feeds.values())
            network, plain = source.eval(), {"dynamic_shapes": (tuple(lengths),)}
        elif isinstance(source, transformers.PreTrainedModel):
            network = _Positional(source, list(feeds)).eval()
        else:
            network = source.eval()
        arguments = tuple(feeds.values())
        torch.onnx.export(
            network,
            arguments,
            path,
            input_names=list(feeds),
            dynamo=case.dynamo,
            dynamic_axes=case.dynamic,
            external_data=False,
            **plain,
        )
    np.savez(path.with_suffix(".inputs.npz"), **{name: x.numpy() for name, x in feeds.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="by default, the whole suite")
    parser.add_argument("--suite", choices=SUITES, default="standard")
    arguments = parser.parse_intermixed_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    suite = SUITES[arguments.suite]
    for name in arguments.names or suite:
        export(suite[name], arguments.folder / f"{name}.onnx")
        print("exported", name)


if __name__ == "__main__":
    main()
