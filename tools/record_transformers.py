"""Record the logits that `transformers` gives for the tests' tiny Llamas.

torch is too large to install for every test run. The file in the repository comes from
transformers 5.27.1 and torch 2.13.0, and this also needs ml_dtypes:

    python tools/record_transformers.py
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from support import llamas

    recorded = {}
    for name, changes in llamas.VARIANTS.items():
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            llamas.write_folder(folder, **changes)
            model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
            recorded[name] = model(torch.tensor(llamas.TOKENS)).logits[:, -3:].numpy()
    np.savez(llamas.RECORDED, **recorded)
