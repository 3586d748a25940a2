"""A network and texts in which the right answer is known by construction."""

import random
import string

import numpy as np
import tiny
import torch

CONCEPT, ANSWER = 0, 1  # dimensions of the residual stream
SIGN = torch.arange(512) % 2 * 2.0 - 1
FAMILIES, MEMBERS = 100, 4
FAMILY = np.arange(FAMILIES * MEMBERS) // MEMBERS


def blank_network(**changes):
    """Its blocks do nothing, and its embeddings hold an id's parity in one dimension."""
    network = tiny.network("llama", num_key_value_heads=4, **changes).requires_grad_(False)
    for name, weight in network.named_parameters():
        weight.fill_("norm" in name)
    network.model.embed_tokens.weight.normal_()[:, CONCEPT] = SIGN
    return network


def phrases(count, seed, words=8):
    chooser = random.Random(seed)
    return [" ".join("".join(chooser.choices(string.ascii_lowercase, k=5)) for _ in range(words)) for _ in range(count)]
