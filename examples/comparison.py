"""What the training examples share: real text, and a comparison with PyTorch."""

import multiprocessing
import os
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pydoc_data.topics import topics
from typing import Any

LENGTH = 128
# Both sides work in f32, and each step carries on from the rounding of the steps before it.
TOLERANCE = 1e-4

Training = Callable[[], list[float]]  # gives each step's loss


def passages(model: str, count: int) -> Any:
    """A padded batch from Python's language reference, which comes with the interpreter."""
    from transformers import AutoTokenizer

    paragraphs = [each for name in sorted(topics) for each in topics[name].split("\n\n")]
    prose = [" ".join(each.split()) for each in paragraphs if each[:1].isalpha()]
    texts = [each for each in dict.fromkeys(prose) if len(each) > 450][:count]
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.pad_token = tokenizer.eos_token
    return tokenizer(texts, padding=True, truncation=True, max_length=LENGTH, return_tensors="pt")


def compare(with_softlight: Training, with_pytorch: Training) -> None:
    """Prints the losses and the peaks of memory. Exits with 1 if the losses disagree."""
    (ours, our_peak), (theirs, their_peak) = map(_in_own_process, (with_softlight, with_pytorch))
    errors = [abs(our / their - 1) for our, their in zip(ours, theirs, strict=True)]
    print(f"{'step':<10}{'softlight':>12}{'PyTorch':>12}{'relative':>12}")
    for step, (our, their, error) in enumerate(zip(ours, theirs, errors, strict=True), 1):
        print(f"{step:<10}{our:>12.6f}{their:>12.6f}{error:>12.1e}")
    print(f"{'peak, GiB':<10}{our_peak:>12.2f}{their_peak:>12.2f}   of the whole process")
    if not all(error <= TOLERANCE for error in errors):
        sys.exit("softlight and PyTorch disagree")
    print("\nsoftlight and PyTorch agree")


def _in_own_process(train: Training) -> tuple[list[float], float]:
    """Trains in a fresh process, since a process's peak memory never falls."""
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "131072"  # or glibc keeps freed tensors, and they count
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(_with_peak, train).result()


def _with_peak(train: Training) -> tuple[list[float], float]:
    return train(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
