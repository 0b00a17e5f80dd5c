"""Record the key names and scores of pyiqa's FGResQ, on small towers with seeded weights.

pyiqa's version needs an older transformers than the tests use, so its answers are kept in a file:

    pip install pyiqa==0.1.16 transformers==5.5.4
    python -m tests.fgresq_oracle
"""

import json
import tempfile
import zlib
from pathlib import Path

import numpy as np
import torch

from tests.support import photo

RECORD = Path(__file__).parent / "data" / "fgresq_pyiqa.json"


def seeded_weights(shapes):
    def values(name):
        noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shapes[name])
        spread = 20 if name == "prompt" else 0.1  # the prompt is multiplied by a softmax
        return torch.from_numpy(noise * spread + ("norm" in name and name.endswith("weight"))).float()

    return {name: values(name) for name in shapes}


def inputs():
    image = photo().float()[None]
    return [image, image[..., 60:200, 120:250], 1 - image[..., :256, :256], image[..., 100:103, 100:103]]


def main():
    import transformers
    from pyiqa.archs.fgresq_arch import FGResQ

    config = transformers.CLIPVisionConfig(
        hidden_size=128, intermediate_size=96, num_hidden_layers=2, num_attention_heads=2, patch_size=16
    )
    with tempfile.TemporaryDirectory() as folder:
        transformers.CLIPVisionModel(config).save_pretrained(folder)
        model = FGResQ(pretrained=False, clip_model=folder, task_clip_model=folder).eval()
    shapes = {name: list(value.shape) for name, value in model.named_parameters()}
    model.load_state_dict(seeded_weights(shapes), strict=False)
    RECORD.write_text(json.dumps({"scores": [model(x).item() for x in inputs()], "shapes": shapes}) + "\n")


if __name__ == "__main__":
    main()
