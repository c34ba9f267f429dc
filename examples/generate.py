"""Continues a prompt greedily with SmolLM2-135M-Instruct.

    pip install huggingface_hub "tokenizers>=1"
    python examples/generate.py [PROMPT] [--tokens N] [--model FILE]

The model is compiled once, and that code serves both the prompt and each step after it.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from itertools import islice, takewhile

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import satura

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def generate(session: satura.Session, prompt: list[int]) -> Iterator[int]:
    cache = {  # batch, heads, positions, head size
        x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32)
        for x in session.get_inputs()
        if x.name.startswith("past_key_values.")
    }
    wanted = ["logits", *(name.replace("past_key_values", "present") for name in cache)]
    fresh, total = prompt, len(prompt)
    while True:
        feeds = {
            "input_ids": np.array([fresh], np.int64),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(total - len(fresh), total, dtype=np.int64)[None],
        }
        logits, *present = session.run(wanted, feeds | cache)
        cache = dict(zip(cache, present))
        fresh, total = [int(logits[0, -1].argmax())], total + 1
        yield fresh[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Continues a prompt.")
    parser.add_argument("prompt", nargs="?", default="The capital of France is")
    parser.add_argument("--tokens", type=int, default=20, help="at most this many new ones")
    parser.add_argument("--model", help="your own ONNX export of it, in place of the hub's")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    model = options.model or hf_hub_download(REPOSITORY, "onnx/model.onnx")
    session = satura.optimize(model).session()

    (end,) = tokenizer.encode("<|im_end|>").ids
    tokens = islice(generate(session, tokenizer.encode(options.prompt).ids), options.tokens)
    print(options.prompt + tokenizer.decode(list(takewhile(lambda x: x != end, tokens))))
