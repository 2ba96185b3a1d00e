"""Re-sampling (Japkowicz, 2000): training on the labels alone, with every class drawn equally often.

The classes take turns, which on average is the same as the original's drawing with replacement.
"""

from collections.abc import Mapping

from bdkeras.data.batches import Sampling
from bdkeras.methods.supervised import Supervised


class Resampling(Supervised):
    """Trains a softmax head on class-balanced batches. It ignores the pool."""

    @property
    def streams(self) -> Mapping[str, Sampling]:
        return {**super().streams, "labeled": Sampling("labeled", balanced=True)}
