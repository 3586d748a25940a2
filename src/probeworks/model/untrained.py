"""A model's architecture with random weights, for the `random_weights` baseline."""

from typing import Any

import torch
lazy import accelerate

from probeworks.common.errors import StudyError

MOST_HOST_PARAMETERS = 500_000_000  # up to this it is made on the host, where a seed gives every machine the same


def _made_in_place(build: Any, places: dict[str, Any]) -> Any:
    """With each module's weights drawn on its own device."""
    with torch.device("meta"):
        network = build()
    for path, place in places.items():
        network.get_submodule(path).to_empty(device="cpu" if place == "disk" else place)
    network.tie_weights()
    tensors = [own for own in (*network.parameters(), *network.buffers()) if own.is_floating_point()]
    for tensor in tensors:
        tensor.fill_(torch.nan)
    network.initialize_weights()
    if any(own.isnan().any() for own in (*network.parameters(), *network.buffers())):
        raise StudyError("This model cannot draw all its weights anew. Remove random_weights from probe.baselines.")
    return network


@torch.no_grad()
def untrained_like(network: Any, seed: int) -> Any:
    """On the same devices. The given network's weights are released first, to make room."""
    weight, spread = network.get_input_embeddings().weight, getattr(network, "hf_device_map", None)
    dtype, device, is_small = weight.dtype, weight.device, network.num_parameters() <= MOST_HOST_PARAMETERS
    del weight
    network.to_empty(device="meta")
    torch.manual_seed(seed)

    def build() -> Any:
        return type(network)._from_config(network.config, dtype=dtype).requires_grad_(False)

    made = build() if is_small or device.type == "cpu" else _made_in_place(build, spread or {"": device})
    return accelerate.dispatch_model(made, spread) if spread else made.to(device)
