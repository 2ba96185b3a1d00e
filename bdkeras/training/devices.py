"""Choosing the devices, and running a trainer's step on them."""

from collections.abc import Iterator
from contextlib import suppress

import tensorflow as tf

from bdkeras.data.schedule import Batch, Schedule
from bdkeras.training.trainer import Trainer
from bdscreen.console import counted
from bdscreen.errors import Error
from bdscreen.parallel import map_ahead

BATCHES_AHEAD = 3


def choose_strategy() -> tuple[tf.distribute.Strategy, str]:
    """Mirror over all visible GPUs, or else the CPU. Returns the strategy and its description."""
    gpus = tf.config.get_visible_devices("GPU")
    for gpu in gpus:
        with suppress(RuntimeError, ValueError):  # The caller has configured or used the GPUs already.
            tf.config.experimental.set_memory_growth(gpu, True)
    devices = [device.name for device in tf.config.list_logical_devices("GPU" if gpus else "CPU")]
    if gpus:
        model = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "unknown model")
        return tf.distribute.MirroredStrategy(devices), f"{counted(len(devices), 'GPU')} ({model})"
    # The default reduction, NCCL, is for GPUs only.
    strategy = tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())
    return strategy, "the CPU (no GPU was found)"


class Stepper:
    """Feeds a trainer from a schedule. The step is traced once, however many schedules follow."""

    def __init__(self, strategy: tf.distribute.Strategy, trainer: Trainer) -> None:
        replicas = strategy.num_replicas_in_sync

        def step(batch: Batch, shared: Batch) -> dict[str, tf.Tensor]:
            def share(context: tf.distribute.experimental.ValueContext) -> Batch:
                # Dealt like cards, so that "the first n of the batch" means the same on any number of replicas.
                first = context.replica_id_in_sync_group
                return tf.nest.map_structure(lambda values: values[first::replicas], batch) | {"shared": shared}

            shares = strategy.experimental_distribute_values_from_function(share)
            return strategy.experimental_local_results(strategy.run(trainer.train_step, (shares,)))[0]

        self._step = tf.function(step, autograph=False)

    def run(self, schedule: Schedule, start: int, stop: int) -> Iterator[dict[str, float]]:
        """Take one step for each item asked for, and yield its logs."""
        for batch in map_ahead(schedule.batch, range(start, stop), BATCHES_AHEAD):
            shared = batch.pop("shared")
            try:
                logs = self._step(batch, shared)
            except tf.errors.ResourceExhaustedError as error:
                raise Error(
                    "The device ran out of memory. Lower train.unlabeled_batch (finetune.unlabeled_batch when "
                    "fine-tuning) or data.image_size, and pass --overwrite."
                ) from error
            yield {name: float(value) for name, value in logs.items()}
