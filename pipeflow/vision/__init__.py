"""Transforms for images, which are HWC uint8 RGB until `HWC2CHW` or `ToTensor`.

Each works in `map`, and as a plain callable on one cell.
"""

from pipeflow.vision.color import RandAugment, RandomColorAdjust
from pipeflow.vision.crops import CenterCrop, Crop, Pad, RandomCrop, RandomResizedCrop, Resize
from pipeflow.vision.decode import Decode, RandomCropDecodeResize
from pipeflow.vision.flips import HorizontalFlip, RandomHorizontalFlip, RandomVerticalFlip, VerticalFlip
from pipeflow.vision.mixing import CutMixBatch, MixUpBatch, RandomErasing
from pipeflow.vision.pixels import Border, Inter
from pipeflow.vision.rotation import RandomRotation
from pipeflow.vision.tensors import HWC2CHW, Normalize, Rescale, ToPIL, ToTensor

__all__ = [
    "HWC2CHW", "Border", "CenterCrop", "Crop", "CutMixBatch", "Decode", "HorizontalFlip", "Inter", "MixUpBatch",
    "Normalize", "Pad", "RandAugment", "RandomColorAdjust", "RandomCrop", "RandomCropDecodeResize", "RandomErasing",
    "RandomHorizontalFlip", "RandomResizedCrop", "RandomRotation", "RandomVerticalFlip", "Rescale", "Resize", "ToPIL",
    "ToTensor", "VerticalFlip",
]  # fmt: skip
