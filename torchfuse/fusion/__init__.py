"""Merge a faithful image with a sharp one."""

from torchfuse.fusion._api import Explanation, Fuse, explain, fuse

__all__ = ["Explanation", "Fuse", "explain", "fuse"]
