"""Small networks whose weights and inputs come from a formula, and so need no file or PyTorch.

small_networks.json has their configs, the shapes of their tensors, and diffusers' results.
"""

import math
import random
from pathlib import Path

RECORD = Path(__file__).with_suffix(".json")
TIMESTEP = 981


def values(name: str, shape: list[int]) -> list[float]:
    """Multiples of 2^-10, which f16 holds, scaled so that activations stay near 1."""
    is_matrix = name.endswith(".weight") and len(shape) > 1
    reach = 2 / math.sqrt(math.prod(shape[1:])) if is_matrix else 0.5
    centre = 1 if name.endswith(".weight") and not is_matrix else 0
    draw = random.Random(name)
    return [
        round((centre + reach * (2 * draw.random() - 1)) * 1024) / 1024
        for _ in range(math.prod(shape))
    ]
