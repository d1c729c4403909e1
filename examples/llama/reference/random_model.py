#!/usr/bin/env python3
"""Has transformers write randomly initialised Llama checkpoints, each in a folder of its name."""

import argparse
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

Fields = dict[str, object]


def shape(vocabulary: int, width: int, mlp: int, layers: int, heads: int, keys: int) -> Fields:
    return {
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": keys,
    }


# Wide weights and a short context make every option show in the loss.
TINY = shape(300, 48, 80, 2, 4, 2) | {"initializer_range": 0.2, "max_position_embeddings": 64}
SCALED: Fields = {"factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3: Fields = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0} | SCALED
YARN: Fields = {"rope_type": "yarn", "rope_theta": 100.0} | SCALED
TIED: Fields = {"tie_word_embeddings": True}
MODELS = {
    "135m": shape(49152, 576, 1536, 30, 9, 3) | TIED | {"rope_theta": 1e5, "rms_norm_eps": 1e-5},
    "1b": shape(128256, 2048, 8192, 16, 32, 8) | TIED | {"rope_theta": 5e5, "rms_norm_eps": 1e-5},
    "7m": shape(2048, 256, 768, 8, 4, 2) | TIED,
    "tiny": TINY,
    "tiny-biases": TINY | {"attention_bias": True, "mlp_bias": True, "head_dim": 20},
    "tiny-pad": TINY | TIED | {"pad_token_id": 32},
    "tiny-linear": TINY | {"rope_parameters": {"rope_type": "linear", "factor": 4.0}},
    "tiny-llama3": TINY | {"rope_parameters": LLAMA3 | {"rope_theta": 100.0}},
    "tiny-yarn": TINY | {"rope_parameters": YARN},
    "tiny-yarn-mscale": TINY | {"rope_parameters": YARN | {"mscale": 3.0, "mscale_all_dim": 1.0}},
}


def write_model(fields: Fields, folder: Path, shard: str = "5GB") -> None:
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = LlamaForCausalLM(LlamaConfig(**fields))
    for vector in (p for p in model.parameters() if p.dim() == 1):
        vector.data += 0.1 * torch.randn_like(vector)
    # A padding row starts as zeros, whose norm has a gradient that overflows f16.
    model.get_input_embeddings().weight.data.normal_(std=model.config.initializer_range)
    model.bfloat16().save_pretrained(folder, max_shard_size=shard)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("names", nargs="+", choices=MODELS)
    args = parser.parse_args()
    for name in args.names:
        write_model(MODELS[name], args.out / name, "40KB" if name.startswith("tiny") else "5GB")


if __name__ == "__main__":
    main()
