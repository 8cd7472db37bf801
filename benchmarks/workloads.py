"""The models that are timed, and their inputs."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import qlab


@dataclass(frozen=True)
class Workload:
    """A model of the corpus, and how many samples make a batch."""

    name: str
    file: str
    samples: int

    @property
    def path(self) -> Path:
        """The model's file."""
        return Path(os.environ["QLAB_CORPUS"], "models", f"{self.file}.tflite")

    def load(self) -> tuple[qlab.Graph, qlab.Array]:
        """Give the model and a batch of codes: waves of many sizes, with some noise."""
        graph, rng = qlab.load(self.path), np.random.default_rng(0)
        tensor = graph.tensors[graph.inputs[0]]
        low, high = qlab.quant.code_range(tensor.dtype)
        x = np.empty((self.samples, *tensor.shape[1:]), tensor.dtype)
        for sample in x:
            wave = np.sin(rng.normal(size=sample.shape).cumsum(axis=0) / rng.uniform(1, 10))
            noise = rng.uniform(-0.2, 0.2, sample.shape)
            sample[...] = np.interp(wave + noise, (-1.2, 1.2), (low, high))
        return graph, x


WORKLOADS = (
    Workload("ResNet-8", "mlperf_resnet8_int8", 256),
    Workload("keyword spotting", "mlperf_kws_int8", 512),
    Workload("visual wake words", "mlperf_vww_int8", 256),
    Workload("MobileNetV2 uint8", "mobilenet_v2_224_uint8", 8),
    Workload("MobileNetV2 int8", "mobilenet_v2_224_int8", 8),
)
