"""Real inputs for three models, and how far each model's answers are from the float ones."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from tokenizers import CompiledTokenizer, Tokenizer

Feeds = dict[str, np.ndarray]
Run = Callable[[Feeds], list[np.ndarray]]

CALIBRATION_SAMPLES = 32
SENTENCES = 200
PASSAGES, PASSAGE_TOKENS = 8, 256
PROMPT = "Explain in two sentences why the sky is blue."


@dataclass(frozen=True)
class Task:
    #: The two share no sentence and no photograph.
    calibration: list[Feeds]
    test: list[Feeds]
    #: Reduces the first output for one test sample to what is compared.
    answer: Callable[[Feeds, np.ndarray], np.ndarray]
    #: The table's cells, from the answers of a quantized model and those of the float one.
    figures: Callable[[np.ndarray, np.ndarray], dict[str, str]]
    write: Callable[[Run], str] | None = None


def _tokenizer(repository: str) -> CompiledTokenizer:
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.padding = tokenizer.truncation = None
    return tokenizer.compile()


def _sentences(text: Path) -> list[str]:
    """Those of plain prose, without formulas or markup."""
    found = re.split(r"(?<=[.?!]) ", " ".join(text.read_text("utf-8").split()))
    return [x for x in found if re.fullmatch(r"[A-Z][A-Za-z ,;:'\"-]{30,400}[.?!]", x)]


def _cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def embeddings(text: Path) -> Task:
    tokenizer, sentences = _tokenizer("Xenova/all-MiniLM-L6-v2"), _sentences(text)
    count = CALIBRATION_SAMPLES + SENTENCES
    samples = []
    for index in np.random.default_rng(0).permutation(len(sentences))[:count]:
        ids = np.array([tokenizer.encode(sentences[index]).ids], np.int64)
        ones = np.ones_like(ids)
        samples.append({"input_ids": ids, "attention_mask": ones, "token_type_ids": 0 * ones})

    def figures(got: np.ndarray, want: np.ndarray) -> dict[str, str]:
        cosines = _cosines(got, want)
        return {"Mean cosine": f"{cosines.mean():.4f}", "Least cosine": f"{cosines.min():.4f}"}

    calibration, test = samples[:CALIBRATION_SAMPLES], samples[CALIBRATION_SAMPLES:]
    return Task(calibration, test, lambda _, states: states[0].mean(axis=0), figures)


def _views(file: Path) -> list[Feeds]:
    """The centre and two corners, each also mirrored, scaled as for ImageNet."""
    image = ImageOps.fit(Image.open(file).convert("RGB"), (256, 256), Image.Resampling.BICUBIC)
    pixels = (np.asarray(image) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    crops = [pixels[at : at + 224, at : at + 224].transpose(2, 0, 1) for at in (16, 0, 32)]
    crops += [x[..., ::-1] for x in crops]
    return [{"pixel_values": np.ascontiguousarray(x[None], np.float32)} for x in crops]


def classes(photographs: Sequence[Path]) -> Task:
    """Every third photograph calibrates."""
    views = [_views(file) for file in sorted(photographs, key=lambda file: file.name)]
    calibration = [x for group in views[::3] for x in group[::4]][:CALIBRATION_SAMPLES]
    test = [x for index, group in enumerate(views) if index % 3 for x in group]

    def figures(got: np.ndarray, want: np.ndarray) -> dict[str, str]:
        same = got.argmax(-1) == want.argmax(-1)
        is_sure = np.exp(_log_softmax(want).max(-1)) > 0.5
        centred = (x - x.mean(-1, keepdims=True) for x in (got, want))
        return {
            "Same class": f"{same.sum()} of {len(same)}",
            "Where float is sure": f"{same[is_sure].sum()} of {is_sure.sum()}",
            "Cosine of centred logits": f"{_cosines(*centred).mean():.4f}",
        }

    return Task(calibration, test, lambda _, logits: logits[0], figures)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def generation(text: Path, example: Feeds) -> Task:
    """`example` has the names and the shapes of the cache."""
    tokenizer = _tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
    cache = {name: x[:, :, :0] for name, x in example.items() if name.startswith("past")}

    def feeds(ids: Sequence[int], past: Feeds = cache) -> Feeds:
        seen = next(iter(past.values())).shape[2]
        return {
            "input_ids": np.array([ids], np.int64),
            "attention_mask": np.ones((1, seen + len(ids)), np.int64),
            "position_ids": np.arange(seen, seen + len(ids))[None],
            **past,
        }

    tokens = tokenizer.encode(" ".join(_sentences(text))).ids
    starts = np.linspace(0, len(tokens) - PASSAGE_TOKENS, 2 * PASSAGES, dtype=int)
    passages = [feeds(tokens[start : start + PASSAGE_TOKENS]) for start in starts]

    def answer(sample: Feeds, logits: np.ndarray) -> np.ndarray:
        """For each position, the surprise at the next token, and the likeliest token."""
        scores, following = _log_softmax(logits[0, :-1]), sample["input_ids"][0, 1:]
        return np.stack([-scores[np.arange(len(following)), following], scores.argmax(-1)])

    def figures(got: np.ndarray, want: np.ndarray) -> dict[str, str]:
        return {
            "Perplexity": f"{np.exp(got[:, 0].mean()):.1f}",
            "Same next token": f"{(got[:, 1] == want[:, 1]).mean():.1%}",
        }

    def write(run: Run) -> str:
        chat = f"<|im_start|>user\n{PROMPT}<|im_end|>\n<|im_start|>assistant\n"
        step, written = feeds(tokenizer.encode(chat).ids), []
        (end,) = tokenizer.encode("<|im_end|>").ids
        while len(written) < 48 and end not in written:
            logits, *present = run(step)
            written.append(int(logits[0, -1].argmax()))
            step = feeds(written[-1:], dict(zip(cache, present)))
        return tokenizer.decode(written)

    return Task(passages[::2], passages[1::2], answer, figures, write)
