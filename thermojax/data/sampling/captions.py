"""Captions generated from attribute labels, and text tokenization."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.random import Generator
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from thermojax.data.frames import Frames
from thermojax.data.sampling.face_samplers import Crops
from thermojax.data.sampling.plans import Block, Example, Plan, choose_rows
from thermojax.errors import UserError

_UNKNOWN = "[unknown]"
_END = "[end]"
_PREFIXES = ("a face", "a photo of a face", "a person", "a photo of a person", "someone", "")
# Phrases for the paper's six attributes. Any other attribute's phrase is "with" and its name.
_PHRASES = {
    "normal": ("with a neutral expression", "neutral", "normal"),
    "smile": ("with a smile", "smiling", "happy"),
    "frown": ("with a frown", "frowning", "angry"),
    "vocal": ("with an open mouth", "speaking", "vocal"),
    "glasses": ("with glasses", "wearing glasses", "with eyeglasses"),
    "rotation": ("turned to the side", "with a turned head", "rotation"),
}


def list_captions(attribute: str) -> list[str]:
    """Returns the captions of `attribute`. The first is its default prompt.

    >>> list_captions("hat_glasses")[0]
    'a face with hat glasses'
    """
    phrases = _PHRASES.get(attribute, ("with " + attribute.replace("_", " "),))
    texts = [
        f"{prefix} {phrase}".strip() for phrase, prefix in itertools.product(phrases, _PREFIXES)
    ]
    return texts + [f"a {phrase} face" for phrase in phrases if " " not in phrase]


@dataclasses.dataclass(frozen=True)
class TextTokenizer:
    """A tokenizer, and the length to which it pads."""

    tokenizer: Tokenizer
    length: int

    @classmethod
    def build_from_captions(
        cls, classes: Sequence[str], vocabulary: int, length: int
    ) -> "TextTokenizer":
        pre_tokenizer = pre_tokenizers.Whitespace()
        text = " ".join(c for name in classes for c in list_captions(name))
        terms = [
            _UNKNOWN,
            *sorted({term for term, _ in pre_tokenizer.pre_tokenize_str(text.lower())}),
            _END,
        ]
        if len(terms) > vocabulary:
            raise UserError(f"The attributes have {len(terms)} words. Raise model.vocabulary.")
        tokenizer = Tokenizer(models.WordLevel({term: n for n, term in enumerate(terms)}, _UNKNOWN))
        tokenizer.normalizer = normalizers.Lowercase()
        tokenizer.pre_tokenizer = pre_tokenizer
        special_tokens = [(_END, len(terms) - 1)]
        tokenizer.post_processor = processors.TemplateProcessing(
            f"$A {_END}", special_tokens=special_tokens
        )
        return cls(tokenizer, length)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        tokens = np.zeros((len(texts), self.length), np.int32)
        for row, text in zip(tokens, texts, strict=True):
            if len(token_ids := self.tokenizer.encode(text).ids) > self.length:
                raise UserError(
                    f"{text!r} has {len(token_ids)} tokens, and the limit is {self.length}."
                )
            row[: len(token_ids)] = token_ids
        return tokens

    def check(self, text: str) -> None:
        """Rejects an empty prompt, or out-of-vocabulary words, which the model would ignore."""
        encoding = self.tokenizer.encode(text)
        pieces = zip(encoding.tokens, encoding.offsets, strict=True)
        if unknown := [
            text[a:b] for token, (a, b) in pieces if token == _UNKNOWN and text[a:b].isalnum()
        ]:
            vocabulary_terms = sorted(self.tokenizer.get_vocab().keys() - {_UNKNOWN, _END})
            raise UserError(
                f"This CLIP never learnt the words {', '.join(unknown)}. It knows: "
                f"{', '.join(vocabulary_terms)}. For free text, import a published CLIP."
            )
        if not text.strip():
            raise UserError("The prompt is empty.")


@dataclasses.dataclass(frozen=True)
class Captioned:
    """Crops with their `label`, and the `tokens` of one of its captions."""

    reads: ClassVar[str] = "frames"
    crops: Crops
    vocabulary: int
    length: int

    @property
    def required_fields(self) -> tuple[str, ...]:
        return self.crops.required_fields

    def create_tokenizer(self, classes: Sequence[str]) -> TextTokenizer:
        return TextTokenizer.build_from_captions(classes, self.vocabulary, self.length)

    def create_zero_batch(self, batch_size: int) -> Example:
        return self.crops.create_zero_batch(batch_size) | {
            "tokens": np.zeros((batch_size, self.length), np.int32)
        }

    def draw(self, frames: Frames, weights: Sequence[float], seed: int) -> Plan:
        crops = self.crops.draw(frames, weights, seed)
        tokenizer = self.create_tokenizer(frames.classes)
        captions = [
            [(tokens,) for tokens in tokenizer(list_captions(name))] for name in frames.classes
        ]

        def plan_block(positions: range, random: Generator) -> Block:
            block = crops.plan_block(positions, random)
            labels = block["labels"]
            (labels["tokens"],) = choose_rows([captions[n] for n in labels["label"]], random)
            return block

        return dataclasses.replace(crops, plan_block=plan_block)
