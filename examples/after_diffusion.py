"""Hold a diffusion model's output, in -1..1, to its source. No faithful model is needed: upscale makes the struct."""

import torch

import torchfuse
from torchfuse.jobs import samples

device = "cuda" if torch.cuda.is_available() else "cpu"
source = (samples.thumbnail()[None].to(device) / 127.5 - 1).half()


def pipeline(source):
    """A stand-in with no model in it. Yours returns its decoder's output, before any rescaling to 0..1."""
    return (samples.scene()[1][None].to(source.device) / 127.5 - 1).to(source.dtype)


prc = pipeline(source)
struct = torchfuse.upscale(source, 3, value_range=(-1, 1))
fused = torchfuse.fuse(struct, prc, value_range=(-1, 1))

drift = [(images - struct).float().mean((2, 3)).abs().max().item() for images in (prc, fused)]
print(f"colour drift from the source: {drift[0]:.3f} before, {drift[1]:.3f} after")
