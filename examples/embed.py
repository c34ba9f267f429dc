"""Embeds texts with all-MiniLM-L6-v2, and prints how like the first each one is.

    pip install huggingface_hub "tokenizers>=1"
    python examples/embed.py [TEXT ...]

The model is compiled once, and that code serves every batch size and length.
"""

from __future__ import annotations

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import CompiledTokenizer, Padding, Tokenizer

import satura

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TEXTS = [
    "A cat sleeps.",
    "The kitten is asleep on the sofa.",
    "Interest rates rose again this year, and share prices fell.",
]


def embed(session: satura.Session, tokenizer: CompiledTokenizer, texts: list[str]) -> np.ndarray:
    """For each text, the mean of its tokens' vectors, scaled to length 1."""
    encodings = tokenizer.encode_batch(texts, padding=Padding())  # to the longest
    ids = np.array([x.ids for x in encodings], np.int64)
    mask = np.array([x.attention_mask for x in encodings], np.int64)
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    (vectors,) = session.run(["last_hidden_state"], feeds)
    sums = (vectors * mask[:, :, None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


if __name__ == "__main__":
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    session = satura.optimize(hf_hub_download(REPOSITORY, "onnx/model.onnx")).session()

    texts = sys.argv[1:] or TEXTS
    embeddings = embed(session, tokenizer, texts)
    for text, similarity in zip(texts, embeddings @ embeddings[0]):
        print(f"{similarity:7.4f}  {text}")
