"""The optimiser and its learning rate."""

import math

import keras
from keras import ops

from bdkeras.config import TrainSettings
from bdkeras.runtime import Tensor


class CosineRate(keras.optimizers.schedules.LearningRateSchedule):
    """FixMatch's schedule: rate · cos(7πt / 16T)."""

    def __init__(self, rate: float, steps: int) -> None:
        self.rate, self.steps = rate, steps

    def __call__(self, step: Tensor) -> Tensor:
        return self.rate * ops.cos(ops.cast(step, "float32") * (7 * math.pi / (16 * self.steps)))


class NesterovSGD(keras.optimizers.SGD):
    def lookahead(self, weight: keras.Variable, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Plain descent, as in L2AC's paper."""
        return weight - self.learning_rate * gradient, ops.convert_to_tensor(self.learning_rate)


class Adam(keras.optimizers.Adam):
    def lookahead(self, weight: keras.Variable, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """The step that `update_step` would take, with the moments left as they are."""
        index, count = self._get_variable_index(weight), ops.cast(self.iterations + 1, "float32")
        mean = self.beta_1 * self._momentums[index] + (1 - self.beta_1) * gradient
        root = ops.sqrt(self.beta_2 * self._velocities[index] + (1 - self.beta_2) * gradient**2)
        rate = self.learning_rate * ops.sqrt(1 - ops.power(self.beta_2, count)) / (1 - ops.power(self.beta_1, count))
        divisor = root + self.epsilon
        through_root = (1 - self.beta_2) * (mean / divisor) * ops.divide_no_nan(gradient, root)
        return weight - rate * mean / divisor, rate * (1 - self.beta_1 - through_root) / divisor


def make_optimizer(settings: TrainSettings, steps: int) -> NesterovSGD | Adam:
    rate = CosineRate(settings.learning_rate, steps) if settings.schedule == "cosine" else settings.learning_rate
    if settings.optimizer == "adam":
        return Adam(rate, settings.momentum, epsilon=1e-8)
    return NesterovSGD(rate, settings.momentum, nesterov=True)
