"""Work from files to files."""

from torchfuse.jobs._fuse import fuse_files
from torchfuse.jobs._runner import Report
from torchfuse.jobs._upscale import upscale_files

__all__ = ["Report", "fuse_files", "upscale_files"]
