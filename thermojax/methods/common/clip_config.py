"""Reading the architecture and tokenizer of a Hugging Face CLIP model."""

from typing import Any

import numpy as np

from thermojax import storage
from thermojax.errors import UserError
from thermojax.models.weights.pretrained import fetch_hub_file

# Each setting's key in a Hugging Face CLIP config, and the default if that config omits it.
_CLIP_KEYS = {
    "vision_config": {
        "model.width": ("hidden_size", 768),
        "model.layers": ("num_hidden_layers", 12),
        "model.heads": ("num_attention_heads", 12),
        "model.patch": ("patch_size", 32),
        "data.size": ("image_size", 224),
    },
    "text_config": {
        "model.text_width": ("hidden_size", 512),
        "model.text_layers": ("num_hidden_layers", 12),
        "model.text_heads": ("num_attention_heads", 8),
        "model.length": ("max_position_embeddings", 77),
        "model.vocabulary": ("vocab_size", 49_408),
    },
}


def read_clip_config(source: storage.PathLike) -> tuple[dict[str, Any], dict[str, np.ndarray], str]:
    """Returns the settings, tokenizer and weights file of a Hugging Face name or directory."""
    config = storage.read_json(storage.resolve_path(fetch_hub_file(source, "config.json")))
    settings = {"model.features": config.get("projection_dim", 512), "model.stem": 0}
    for tower, keys in _CLIP_KEYS.items():
        if config.get(tower, {"hidden_act": None}).get("hidden_act", "quick_gelu") != "quick_gelu":
            raise UserError(f"{source} is not a CLIP with OpenAI's layers and activation.")
        settings |= {
            key: config[tower].get(*key_and_default) for key, key_and_default in keys.items()
        }
    tokenizer = storage.read_bytes(storage.resolve_path(fetch_hub_file(source, "tokenizer.json")))
    weights = fetch_hub_file(source, "model.safetensors", "pytorch_model.bin")
    return settings, {"tokenizer": np.frombuffer(tokenizer, np.uint8)}, weights
