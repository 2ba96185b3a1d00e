"""Views of cached features. Encoding augmented pixels would multiply the one slow part of a frozen run."""

from bdkeras.runtime import Tensor, ops


class FeatureViews:
    """Augments features by channel dropout.

    The strong view loses the same channels in all its tokens. The other views are the features themselves.
    Its other channels grow to make up for the loss.
    """

    def __init__(self, width: int, dropout: float) -> None:
        self.draws_per_image = width
        self.dropout = dropout
        self.gain = (1 - dropout) ** -0.5

    def __call__(self, kind: str, tokens: Tensor, draws: Tensor) -> Tensor:
        """Return one view, float32, of tokens (N, T, width), given draws (N, width) in [0, 1)."""
        tokens = ops.cast(tokens, "float32")
        if kind != "strong":
            return tokens
        kept_channels = ops.cast(draws >= self.dropout, "float32") * self.gain
        return tokens * kept_channels[:, None, :]
