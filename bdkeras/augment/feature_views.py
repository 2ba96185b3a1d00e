"""Views of cached features. Encoding augmented pixels would multiply the one slow part of a frozen run."""

from bdkeras.runtime import Tensor, ops


class FeatureViews:
    """The strong view loses a share of the channels, in all its tokens; the others are the features themselves."""

    def __init__(self, width: int, dropout: float) -> None:
        self.draws_per_image = width
        self.dropout = dropout

    def __call__(self, kind: str, tokens: Tensor, draws: Tensor) -> Tensor:
        tokens = ops.cast(tokens, "float32")
        return tokens * ops.cast(draws >= self.dropout, "float32")[:, None, :] if kind == "strong" else tokens
