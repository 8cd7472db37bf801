"""Measure the outliers of a real transformer, which the lesson shows beside the planted ones.

The model is all-MiniLM-L6-v2 by Sentence Transformers (Apache-2.0), in Xenova's export to ONNX. It
is fetched from Hugging Face. Only the ranges of two tensors are stored.

    python tools/measure_minilm.py qlab/examples/minilm-ranges.npz
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import qlab

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
LENGTH = 12  # all sentences are cut to it, so that the last token is always the separator
BLOCK = "/encoder/layer.0"
TENSORS = {
    "MiniLM, block 0, after a norm": f"{BLOCK}/attention/output/LayerNorm/Add_1_output_0",
    "MiniLM, block 0, after GELU": f"{BLOCK}/intermediate/intermediate_act_fn/Mul_1_output_0",
}
SENTENCES = """\
The ferry left the harbour an hour late because of the fog.
She planted beans and squash along the south wall of the garden.
Please restart the computer and try to log in once more today.
The committee will vote on the new budget at its meeting in March.
A good soup needs little more than onions, salt and a lot of time.
He scored twice in the last ten minutes and the crowd went wild.
Most of the volcano's ash fell into the sea east of the island.
I never did find out who had left the violin on the train.
Interest rates rose again, and fewer people are buying their first house.
The patient was given fluids and sent home on the following morning.
Why do cats always sit on the one book that you are reading?
The old bridge was built of stone brought down from the northern hills.
Our flight to Lisbon was cancelled, so we took the night bus instead.
Each cell of the table holds the sum of the two above it.
The film is far too long, but its last scene is worth the wait.
Children learn new words faster when they hear them in a story.
"""

if __name__ == "__main__":
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.padding = None
    encoded = [list(tokenizer.compile().encode(line).ids) for line in SENTENCES.splitlines()]
    ids = np.array([[*each[: LENGTH - 1], each[-1]] for each in encoded], np.int64)
    data = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    profile = qlab.profile(qlab.load(hf_hub_download(REPOSITORY, "onnx/model.onnx")), data)
    print(*profile.outliers, sep="\n")
    ranges = {}
    for title, name in TENSORS.items():
        ranges[f"channels {title}"] = profile[name].channels.astype(np.float16)
        ranges[f"tokens {title}"] = profile[name].tokens.astype(np.float16)
    np.savez_compressed(sys.argv[1], **ranges)
