"""The encoders that need no download: Fisher vectors, VLAD and bags of words over dense local descriptors."""

from dataclasses import dataclass
from typing import Any, ClassVar

from codemaps.encoders.pipeline import HandcraftedEncoder


@dataclass(kw_only=True, eq=False)
class FisherEncoder(HandcraftedEncoder):
    """Gradients of a Gaussian mixture's log-likelihood with respect to its means and deviations."""

    name = "fisher"
    ORDER = 2
    PRESETS: ClassVar[dict[str, dict[str, Any]]] = HandcraftedEncoder.PRESETS | {
        "paper": {"descriptors": ["sift"], "gaussians": 128, "sift_dims": 64, "dims": None, "equalise": False},
    }

    gaussians: int = 64

    def __post_init__(self) -> None:
        self.check_range("gaussians", 2, 1024)
        super().__post_init__()

    @property
    def _words(self) -> int:
        return self.gaussians


@dataclass(kw_only=True, eq=False)
class VladEncoder(HandcraftedEncoder):
    """Residuals from the nearest k-means centre."""

    name = "vlad"
    ORDER = 1

    words: int = 64
    assignment: str = "hard"  # or "soft"

    def __post_init__(self) -> None:
        self.check_range("words", 2, 8192)
        self.check_choice("assignment", ("hard", "soft"))
        super().__post_init__()

    @property
    def _words(self) -> int:
        return self.words

    @property
    def _cutoff(self) -> float:
        return 1.0 if self.assignment == "hard" else super()._cutoff


@dataclass(kw_only=True, eq=False)
class BowEncoder(VladEncoder):
    """Histograms over k-means centres."""

    name = "bow"
    ORDER = 0

    words: int = 512
