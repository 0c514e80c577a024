"""Count an operator's arithmetic and least memory traffic from the shapes of its inputs.

The counts are those of `torch.utils.flop_counter`: two for each multiply and add, and nothing for a bias.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

from ..model import Call

# By torch's name for a type, in lower case and without its namespace: the precision, and its bytes.
_TYPES = {
    "double": ("fp64", 8),
    "float": ("fp32", 4),
    "half": ("fp16", 2),
    "bfloat16": ("bf16", 2),
    **dict.fromkeys(("signed char", "unsigned char", "char", "byte", "bool"), ("int8", 1)),
    **dict.fromkeys(("short", "short int"), (None, 2)),
    "int": (None, 4),
    **dict.fromkeys(("long", "long int"), (None, 8)),
}
_LARGEST = 1e24  # operations or elements in one call: more is damage


class Cost(NamedTuple):
    """What one call of an operator must do."""

    kind: str  # matrix, convolution or attention
    shape: str  # the same for the same work, whichever operator does it
    flops: int
    elements: int  # read or written, each once
    typed_input: int = 0  # the one whose type is the arithmetic's
    unmasked: float = 1  # the share of `flops` that a causal mask leaves


def element_type(name: Any) -> tuple[str | None, int | None]:
    """Return the precision of one of torch's types and its size in bytes, so far as each is known."""
    name = str(name).lower().removeprefix("c10::")
    return ("fp8", 1) if name.startswith("float8") else _TYPES.get(name, (None, None))


def _text(*shapes: list[int]) -> str:
    return " by ".join("×".join(map(str, shape)) for shape in shapes)


def _numbers(text: str) -> list[int]:
    return [int(part) for part in text.strip("[]").split(",")]


def _product(first: int, call: Call) -> Cost:
    left, right = call.dims[first : first + 2]
    *batch, rows, inner = left
    if right[-2] != inner:
        raise ValueError("packed or transposed operands")
    result = prod(batch) * rows * right[-1]
    added = prod(call.dims[0]) if first else 0
    return Cost(
        "matrix", _text(left, right), 2 * result * inner, prod(left) + prod(right) + result + added, first
    )


def _convolution(call: Call) -> Cost:
    image, weight = call.dims[:2]
    axes = len(weight) - 2
    stride, padding, dilation, extra = ((_numbers(call.values[n]) * axes)[:axes] for n in (3, 4, 5, 7))
    sides = zip(image[2:], weight[2:], stride, padding, dilation, extra, strict=True)
    if call.values[6] == "True":  # transposed
        points, channels = prod(image[2:]), weight[1] * int(call.values[8])
        result = prod((n - 1) * s - 2 * p + d * (k - 1) + e + 1 for n, k, s, p, d, e in sides)
    else:
        points = result = prod((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d, _ in sides)
        channels = weight[0]
    elements = prod(image) + prod(weight) + image[0] * channels * result
    return Cost("convolution", _text(image, weight), 2 * image[0] * prod(weight) * points, elements)


def _convolution_backward(call: Call) -> Cost:
    gradient, image, weight = call.dims[:3]
    for_image, for_weight, _ = ("True" in part for part in call.values[10].split(","))
    points = prod((image if call.values[7] == "True" else gradient)[2:])
    passes = for_image + for_weight
    elements = prod(gradient) + passes * (prod(image) + prod(weight))
    return Cost("convolution", _text(image, weight), passes * 2 * image[0] * prod(weight) * points, elements)


def _attention(first: int, causal_at: int, call: Call) -> Cost:
    """A backward operator's inputs start with the gradient. It works the scores out again."""
    query, key, value = call.dims[first : first + 3]
    *heads, queries, width = query
    keys, value_width = value[-2:]
    widths = 3 * width + 2 * value_width if first else width + value_width
    elements = (prod(query) + prod(key) + prod(value) + prod(heads) * queries * value_width) * (1 + first)
    unmasked = 1.0
    if call.values[causal_at : causal_at + 1] == ["True"]:
        side = min(queries, keys)
        unmasked = (side * (side + 1) / 2 + (queries - side) * keys) / (queries * keys)
    flops = 2 * prod(heads) * queries * keys * widths
    return Cost("attention", _text(query, key), flops, elements, first, unmasked)


_SDPA = "aten::_scaled_dot_product_"
COUNTERS: dict[str, Callable[[Call], Cost]] = {
    **dict.fromkeys(("aten::mm", "aten::bmm", "aten::_scaled_mm", "aten::_int_mm"), partial(_product, 0)),
    **dict.fromkeys(
        ("aten::addmm", "aten::addmm_", "aten::baddbmm", "aten::_addmm_activation"), partial(_product, 1)
    ),
    "aten::convolution": _convolution,
    "aten::convolution_backward": _convolution_backward,
    f"{_SDPA}flash_attention": partial(_attention, 0, 4),
    f"{_SDPA}flash_attention_backward": partial(_attention, 1, 11),
    f"{_SDPA}flash_attention_for_cpu": partial(_attention, 0, 4),
    f"{_SDPA}flash_attention_for_cpu_backward": partial(_attention, 1, 7),
    f"{_SDPA}efficient_attention": partial(_attention, 0, 6),
    f"{_SDPA}efficient_attention_backward": partial(_attention, 1, 11),
    f"{_SDPA}cudnn_attention": partial(_attention, 0, 6),
    f"{_SDPA}cudnn_attention_backward": partial(_attention, 1, 14),
}


def cost_of(call: Call) -> Cost | None:
    """Count one call's work, or return None if its operator or recorded inputs do not tell."""
    try:
        cost = COUNTERS[call.operator](call)
    except (LookupError, ValueError, TypeError, ArithmeticError, AttributeError):
        return None
    return cost if 0 < cost.flops < _LARGEST and 0 < cost.elements < _LARGEST else None
