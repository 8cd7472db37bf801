"""Export ViT and DistilBERT to ONNX, with both of PyTorch's exporters.

    pip install torch transformers onnx onnxscript
    python benchmarks/export_transformers.py FOLDER

It fetches both models from Hugging Face, and writes {vit,distilbert}-{dynamo,torchscript}.onnx.
The batch size and the length of a sequence stay open.
"""

import argparse
from pathlib import Path

import torch
import transformers

EXPORTERS = ("dynamo", "torchscript")


class FirstOutput(torch.nn.Module):
    """Takes a model's inputs by position, and gives only its first output."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        """Run the model."""
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def export(
    model: torch.nn.Module,
    example: dict[str, torch.Tensor],
    open_axes: dict[int, str],
    exporter: str,
    path: Path,
) -> None:
    """Write a model whose inputs are like `example`, but for their `open_axes`."""
    names = list(example)
    if exporter == "dynamo":
        options = {"dynamic_shapes": ((open_axes,) * len(names),), "external_data": False}
    else:
        options = {"dynamic_axes": {**dict.fromkeys(names, open_axes), "logits": {0: "batch"}}}
    torch.onnx.export(
        FirstOutput(model, names).eval(),
        tuple(example.values()),
        path,
        input_names=names,
        output_names=["logits"],
        dynamo=exporter == "dynamo",
        verbose=False,
        **options,
    )
    print(f"{path}: {path.stat().st_size / 1e6:.1f} MB", flush=True)


def main() -> None:
    """Export both models, both ways."""
    parser = argparse.ArgumentParser(description="Export ViT and DistilBERT to ONNX.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    # A tracer fixes a size of 1, and drops a mask that hides nothing. So the examples have neither.
    mask = torch.ones(2, 9, dtype=torch.int64)
    mask[1, 6:] = 0
    distilbert = transformers.AutoModelForSequenceClassification.from_pretrained(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )
    vit = transformers.AutoModelForImageClassification.from_pretrained(
        "google/vit-base-patch16-224"
    )
    text = {"input_ids": 1000 * mask, "attention_mask": mask}
    images = {"pixel_values": torch.zeros(2, 3, 224, 224)}
    for name, model, example, open_axes in (
        ("distilbert", distilbert, text, {0: "batch", 1: "sequence"}),
        ("vit", vit, images, {0: "batch"}),
    ):
        for exporter in EXPORTERS:
            export(model, example, open_axes, exporter, folder / f"{name}-{exporter}.onnx")


if __name__ == "__main__":
    main()
