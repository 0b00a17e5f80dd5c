"""What people use in place of torchfuse, each written plainly."""

import cv2
import kornia
import numpy as np
import torch
import torch.nn.functional as F


def kornia_paper(struct, prc, match=True):
    """Stages 1 and 2 of Kim and Nah, straight on Kornia."""
    if match:
        wanted, lab = kornia.color.rgb_to_lab(struct)[:, :1], kornia.color.rgb_to_lab(prc)
        lab = torch.cat([adain(wanted, lab[:, :1]).clamp(0, 100), lab[:, 1:]], 1)
        prc = kornia.color.lab_to_rgb(lab)
    edges = kornia.filters.sobel(kornia.color.rgb_to_grayscale(struct), eps=0.0)
    mask = F.max_pool2d(edges / edges.amax((2, 3), keepdim=True), 7, 1, 3)
    return mask * struct + (1 - mask) * prc


def opencv_paper(struct, prc):
    """The same stages on one pair of (H, W, 3) uint8 arrays, step by step as the paper gives them."""
    wanted, lab = (cv2.cvtColor(image, cv2.COLOR_RGB2LAB).astype(np.float32) for image in (struct, prc))
    target, lightness = wanted[:, :, 0], lab[:, :, 0]
    lab[:, :, 0] = np.clip((lightness - lightness.mean()) * (target.std() / lightness.std()) + target.mean(), 0, 255)
    corrected = cv2.cvtColor(lab.astype(np.uint8), cv2.COLOR_LAB2RGB)
    grey = cv2.cvtColor(struct, cv2.COLOR_RGB2GRAY)
    edges = cv2.magnitude(cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1))
    edges = cv2.dilate(edges, np.ones((7, 7), np.uint8))
    mask = (edges / edges.max())[:, :, None]
    return (mask * struct + (1 - mask) * corrected).astype(np.uint8)


def adain(struct, prc):
    """Give each channel of prc the mean and standard deviation of struct's."""
    (wanted_std, wanted_mean), (std, mean) = (
        torch.std_mean(x, (2, 3), correction=0, keepdim=True) for x in (struct, prc)
    )
    return (prc - mean) * (wanted_std / std) + wanted_mean


def wavelet(struct, prc, levels=5):
    """StableSR's colour fix: prc, with the low frequencies of struct from a five-level a trous blur."""
    taps = (2 - (torch.arange(3, device=prc.device) - 1).abs()).to(prc.dtype) / 4
    kernel = taps.outer(taps).expand(3, 1, 3, 3)
    low = struct - prc  # the blur is linear, so one decomposition serves for both
    for level in range(levels):
        low = F.conv2d(F.pad(low, (2**level,) * 4, "replicate"), kernel, dilation=2**level, groups=3)
    return (prc + low).clamp(0, 1)
