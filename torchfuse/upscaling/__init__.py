"""Enlarge compressed images and video."""

from torchfuse.upscaling._api import Upscaling, explain_upscale, upscale
from torchfuse.upscaling._video import VideoUpscaler

__all__ = ["Upscaling", "VideoUpscaler", "explain_upscale", "upscale"]
