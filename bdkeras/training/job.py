"""A job: one network, trained on one data set for a set number of steps."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np

from bdkeras.data.batches import BatchSampler, View, scan_draws
from bdkeras.data.dataset import Dataset
from bdkeras.devices.base import Devices
from bdkeras.devices.cluster import current_cluster
from bdkeras.methods import build_method
from bdkeras.methods.stages import Arrays, Review, Scan, Stage
from bdkeras.networks.building import Network, build_network
from bdkeras.networks.inference import Runner, runner
from bdkeras.networks.trunks import Trunk
from bdkeras.runtime import seeded
from bdkeras.settings.schema import Settings
from bdkeras.training.step import TrainingStep
from bdkeras.training.timeline import MakeMethod, Timeline, timeline_of
from bdkeras.training.trainer import Trainer
from bdscreen.common.parallel import map_ahead

EXECUTIONS_AHEAD = 3
BYTES_PER_EXECUTION = 2**27


class Job:
    """Builds a network and its trainer, and feeds them batches through the method's stages.

    Attributes:
        steps_per_execution: How many steps one call to the device takes.
        executor: Runs the step on the devices.
        taken: The step that the trainer's variables have reached.
    """

    def __init__(
        self,
        settings: Settings,
        trunk: Trunk,
        dataset: Dataset,
        steps: int,
        devices: Devices,
        make_method: MakeMethod = build_method,
    ) -> None:
        self.settings = settings
        self.steps = steps
        self.devices = devices
        self._trunk = trunk
        self.timeline: Timeline = timeline_of(settings, dataset, steps, devices.replicas, make_method)
        self.method = self.timeline.method
        self.trainer = self._make_trainer()
        self.trainer.restart_optimizer(self.timeline.schedule_length(0))
        # The step is traced once for each set of views and batch sizes, however often the job is run.
        variables = [*self.trainer.named_variables().values(), self.trainer.rate.share]
        self.executor = devices.executor(self.trainer.train_step, variables)

        streams = {view.stream for view in self.method.views.values()}
        batch_bytes = dataset.inputs[0].nbytes * sum(self.timeline.batch_sizes[stream] for stream in streams)
        self.steps_per_execution = max(1, min(devices.steps_per_execution, BYTES_PER_EXECUTION // batch_bytes))
        self.taken = 0
        self.use(dataset)

    def use(self, dataset: Dataset) -> None:
        """Draw batches from this data set. It must be a part of the first, for which the per-image state was made."""
        self.dataset = dataset
        self.streams = dataset.streams(self.settings.data.pool_includes_labeled, self.method.streams)

    def start_heads(self, kernel: np.ndarray, bias: np.ndarray) -> None:
        """Offer the method a linear classifier of the pooled features, for its heads to start from."""
        self.method.start_heads(self.trainer.network, kernel, bias)
        self.trainer.start_here()

    def run(self, start: int = 0) -> Iterator[dict[str, float]]:
        """Train from step `start`, and yield each step's logs.

        A review or a restart happens only after the step before it has been yielded, so a checkpoint never has one
        half done.
        """
        while start < self.steps:
            self.prepare_for(start)
            stretch = self.timeline.unbroken_from(start)
            self.executor.begin()
            # Other threads make the next batches, and copy them to the devices, while a call is running.
            placed_batches = partial(self._placed_batches, self.sampler_at(start))
            for steps, batches in map_ahead(placed_batches, self._executions(stretch), EXECUTIONS_AHEAD):
                names, rows = self.executor(batches, len(steps))
                self.taken = steps.stop
                for row in rows:
                    yield dict(zip(names, map(float, row), strict=True))
            start = stretch.stop

    def trace(self) -> None:
        """Take a step only to have it traced. The trainer's variables must be restored afterwards."""
        self.executor.begin()
        self.executor(self._placed_batches(self.sampler_at(0), range(1))[1], 1)

    def sampler_at(self, step: int) -> BatchSampler:
        """Return the source of batches for the stretch of steps that begins here.

        The method's subsets follow from its state, so a resumed run has the same.
        """
        subsets = self.method.subsets(Review(step, self.trainer.step.state_arrays(), self.streams))
        return BatchSampler(
            inputs=self.dataset.inputs,
            streams={**self.streams, **subsets},
            batch_sizes=self.timeline.batch_sizes,
            views=self.timeline.views_of(self.timeline.stage_at(step)),
            draws_per_image=self._trunk.views.draws_per_image,
            seed=self.settings.seed,
            method_draws=self.method.draws,
            smaller_until=self.timeline.smaller_until,
            pool_size=len(self.streams["unlabeled"].rows),
        )

    def prepare_for(self, step: int) -> None:
        """Hold the review and make the restart that are due before a step, and set its stage's rate."""
        stage = self.timeline.stage_at(step)
        self.trainer.rate.share.assign(stage.rate)
        if step in self.timeline.reviews_of(stage):
            self.trainer.step.assign_state(self._review(stage, step))
        if stage.restart and step == stage.start:
            if stage.restart != "optimizer":
                self.trainer.restart_weights(from_average=stage.restart == "averaged_weights")
            self.trainer.restart_optimizer(self.timeline.schedule_length(step))

    def classifier(self) -> keras.Model:
        """Return the model for use, with the averaged weights as they are now. It is the same object each time."""
        step = self.trainer.step
        return self._network_for_use.classifier_with(step.average.arrays(), step.state_arrays())

    def new_classifier(self) -> keras.Model:
        """Return such a model with weights of its own, which further training leaves alone."""
        step = self.trainer.step
        return self._new_network().classifier_with(step.average.arrays(), step.state_arrays())

    def threshold(self) -> float:
        """Return the method's own threshold for the classifier as it is now."""
        if self.method.threshold is not None:
            return self.method.threshold
        scans = {"unlabeled": self._scan(View("unlabeled", "plain"), self.steps)}
        review = Review(self.steps, self.trainer.step.state_arrays(), self.streams, scans)
        return float(self.method.learned_threshold(review))

    def _make_trainer(self) -> Trainer:
        settings = self.settings
        backbone_rate = settings.finetune.backbone_rate if settings.pretrained else None
        bfloat16 = self.devices.bfloat16 and not settings.pretrained
        with self.devices.scope(), seeded(settings.seed):
            network = build_network(self._trunk, self.method, bfloat16).training
            _start_as_the_chief(network)
            self.devices.speed_up(network)
            step = TrainingStep(network, self.method, self._trunk.views, settings.train, self.devices, backbone_rate)
            return Trainer(step)

    def _review(self, stage: Stage, step: int) -> Arrays:
        """Return the changes that a review makes to the state. The chief's hold for all, as rounding may differ."""
        changes: Arrays = {}
        if current_cluster().is_chief:
            scans = {view.stream: self._scan(view, step) for view in stage.scans}
            changes = self.method.review(Review(step, self.trainer.step.state_arrays(), self.streams, scans))
        return current_cluster().arrays_from_chief(changes)

    def _scan(self, view: View, step: int) -> Arrays:
        """Return the network's outputs for a view of every image in a stream."""
        scan = view if isinstance(view, Scan) else Scan(view.stream, view.kind)
        weights = self.trainer.network.get_weights() if scan.live else self.trainer.step.average.arrays()
        self._network_for_use.classifier_with(weights, self.trainer.step.state_arrays())  # The scanner shares them.
        rows = self.streams[view.stream].rows
        make_view = self._trunk.views
        size = self._scanner.at_once
        parts = []
        for start in range(0, len(rows), size):
            stored = np.asarray(self.dataset.inputs[rows[start : start + size]])
            draws = scan_draws(self.settings.seed, step, start, (len(stored), make_view.draws_per_image))
            outputs = self._scanner(np.asarray(make_view(view.kind, stored, draws)))
            parts.append({name: outputs[name] for name in scan.outputs})
        return {name: np.concatenate([part[name] for part in parts]) for name in scan.outputs}

    def _executions(self, stretch: range) -> Iterator[range]:
        """Cut a stretch into the steps of each call to the device.

        A call ends at a checkpoint, a test or a change of batch size, because those need the variables of that step.
        """
        train = self.settings.train
        periods = [self.steps_per_execution, train.checkpoint_every, train.test_every or self.steps]
        start = stretch.start
        while start < stretch.stop:
            next_multiples = [(start // period + 1) * period for period in periods]
            size_changes = [end for end in self.timeline.smaller_until if end > start]
            stop = min(stretch.stop, *next_multiples, *size_changes)
            yield range(start, stop)
            start = stop

    def _placed_batches(self, sampler: BatchSampler, steps: range) -> tuple[range, Any]:
        """Return the steps, and their stacked batches on the devices. Padding to one length avoids a new trace."""
        batches = [sampler.batch(step) for step in steps]
        batches += batches[-1:] * (self.steps_per_execution - len(batches))
        return steps, self.executor.place(keras.tree.map_structure(lambda *parts: np.stack(parts), *batches))

    @cached_property
    def _scanner(self) -> Runner:
        return runner(self._network_for_use.scanner, self.devices)

    @cached_property
    def _network_for_use(self) -> Network:
        return self._new_network()

    def _new_network(self) -> Network:
        """Build another copy of the network: in float32, and on the first device."""
        with self.devices.scope(), seeded(self.settings.seed):
            return build_network(self._trunk, self.method)


def _start_as_the_chief(network: keras.Model) -> None:
    """Give every worker the chief's starting weights, which a user's layer may have drawn without the seed."""
    if current_cluster().size > 1:
        weights = {str(number): weight for number, weight in enumerate(network.trainable_weights)}
        chief_s = current_cluster().arrays_from_chief({name: weight.numpy() for name, weight in weights.items()})
        for name, weight in weights.items():
            weight.assign(chief_s[name])
