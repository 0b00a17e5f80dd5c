"""Find faces, choose the best source for each, and restore them."""

from torchfuse.faces._correction import FaceCorrection, FaceDecisions
from torchfuse.faces._detect import Faces, detect_faces
from torchfuse.faces._fgresq import FGResQ
from torchfuse.faces._gfpgan import GFPGAN

__all__ = ["GFPGAN", "FGResQ", "FaceCorrection", "FaceDecisions", "Faces", "detect_faces"]
