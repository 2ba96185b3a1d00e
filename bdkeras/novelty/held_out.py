"""What cross-validation says of the images that each fold left out."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """The answers for labelled and pool images, each from a model that was not trained on it.

    Attributes:
        labeled: The indices of the labelled images that were held out. The next four follow its order.
        closest: Each one's closest class.
        novelty: Each one's novelty.
        calibrating: Marks those that may set the threshold.
        fair: Marks those that were not chosen for what they show.
        examples: The indices of the examples of "none of these" that were held out.
        example_closest, example_novelty: The answers for those.
        pool_novelty: That of other pool images.
        spread: The `spread_of` a model on whose scale all that novelty is, or 0 if that is unknown.
        source: Its name in the model file.
        never_held_out: As in `CrossValidationFindings`.
    """

    labeled: np.ndarray
    closest: np.ndarray
    novelty: np.ndarray
    calibrating: np.ndarray
    fair: np.ndarray
    examples: np.ndarray
    example_closest: np.ndarray
    example_novelty: np.ndarray
    pool_novelty: np.ndarray
    spread: float
    source: str
    never_held_out: list[str]

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "HeldOut":
        """Return it for another model, given the function from this one's novelty to that one's."""
        return replace(
            self,
            novelty=move(self.novelty),
            example_novelty=move(self.example_novelty),
            pool_novelty=move(self.pool_novelty),
        )
