"""The base of methods that build on another method."""

from collections.abc import Mapping

from bdkeras.data.batches import Draws, Sampling, View
from bdkeras.methods.base import Heads, Outputs, Passes
from bdkeras.methods.stages import Arrays
from bdkeras.methods.supervised import Supervised
from bdkeras.runtime import Tensors, layers


class Wrapper(Supervised):
    """Takes its streams, views, draws, heads, passes and state from `self.base`, unless a subclass overrides them."""

    base: Supervised
    needs_of_base = "a base that makes pseudo-labels with one softmax head, and sets no thresholds or weights by class"

    @property
    def streams(self) -> Mapping[str, Sampling]:
        return self.base.streams

    @property
    def views(self) -> Mapping[str, View]:
        return self.base.views

    @property
    def draws(self) -> Draws:
        return self.base.draws

    def make_heads(self) -> Heads:
        return self.base.make_heads()

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        return self.base.forward(passes, views)

    def initial_state(self) -> Arrays:
        return self.base.initial_state()


class WithBalancedHead(Wrapper):
    """Adds a linear head, `balanced`, beside its base's, and predicts with that."""

    def make_heads(self) -> Heads:
        base = self.base.make_heads()
        balanced = self.linear_head("balanced_head")
        return lambda features, noise: base(features, noise) | {"balanced": balanced(features.pooled)}

    def decide(self, heads: Tensors) -> Tensors:
        return layers.SoftmaxDecision()(heads["balanced"])
