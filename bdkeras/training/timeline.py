"""A method's stages laid over a run's steps: which views each step needs, and what happens between steps."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping

from bdkeras.data.batches import View, stream_sizes
from bdkeras.data.dataset import Dataset
from bdkeras.methods import build_method
from bdkeras.methods.base import Method, Plan
from bdkeras.methods.stages import Stage
from bdkeras.settings.schema import Settings

MakeMethod = Callable[[Settings, Plan], Method]


class Stages:
    """Tells which of a method's stages a step is in, and what that stage needs."""

    def __init__(self, method: Method) -> None:
        self.method = method
        self.steps = method.plan.steps
        # In a very short run some stages are empty.
        by_start = {stage.start: stage for stage in method.stages if stage.start < self.steps}
        self._starts = sorted(by_start)
        self.stages = [by_start[start] for start in self._starts]

    def stage_at(self, step: int) -> Stage:
        """Return the stage that a step is in."""
        return self.stages[bisect_right(self._starts, step) - 1]

    def steps_of(self, stage: Stage) -> range:
        """Return the steps of a stage."""
        return range(stage.start, min(start for start in (*self._starts, self.steps) if start > stage.start))

    def reviews_of(self, stage: Stage) -> range:
        """Return the steps of a stage before which the method holds a review."""
        return self.steps_of(stage)[:: stage.review_every] if stage.review_every else range(0)

    def views_of(self, stage: Stage) -> Mapping[str, View]:
        """Return the views that a stage's steps need."""
        return {name: view for name, view in self.method.views.items() if stage.views is None or name in stage.views}

    def unbroken_from(self, step: int) -> range:
        """Return the steps until the next stage or review."""
        stage = self.stage_at(step)
        end = self.steps_of(stage).stop
        if period := stage.review_every:
            end = min(end, step + period - (step - stage.start) % period)
        return range(step, end)

    def schedule_length(self, start: int) -> int:
        """Return the number of steps that an optimiser started at `start` has before it is restarted."""
        restarts = (stage.start for stage in self.stages if stage.restart and stage.start > start)
        return min(restarts, default=self.steps) - start


class Timeline(Stages):
    """The stages of a run, with its batch sizes. It builds no network, so one is cheap to make for any length.

    Attributes:
        smaller_until: Before each of these steps, the unlabelled batch has the given size in place of its full one.
    """

    def __init__(self, method: Method, batch_sizes: dict[str, int], smaller_until: dict[int, int]) -> None:
        super().__init__(method)
        self.batch_sizes = batch_sizes
        self.smaller_until = smaller_until

    def images_in(self, step: int) -> int:
        """Return the number of views of images that a step trains on."""
        smaller = [size for end, size in self.smaller_until.items() if step < end]
        sizes = self.batch_sizes | ({"unlabeled": smaller[0]} if smaller else {})
        return sum(sizes[view.stream] for view in self.views_of(self.stage_at(step)).values())


def timeline_of(
    settings: Settings, dataset: Dataset, steps: int, replicas: int, make_method: MakeMethod = build_method
) -> Timeline:
    """Make the settings' method for a run of this many steps, and lay its stages over them."""
    train = settings.train
    plan = Plan(
        class_counts=dataset.class_counts,
        steps=steps,
        horizon_share=train.horizon_share,
        pretrained=settings.pretrained,
        pool_capacity=len(dataset.all_rows),
        unlabeled_batch=train.unlabeled_batch,
        novel_examples=dataset.novel_count,
    )
    method = make_method(settings, plan)
    sizes = stream_sizes(method.streams, train.labeled_batch, train.unlabeled_batch, replicas)
    # The unlabelled batch doubles from each part of the run to the next.
    smaller_until = {}
    for part in range(1, train.unlabeled_stages):
        halvings = train.unlabeled_stages - part
        size = replicas * math.ceil(sizes["unlabeled"] / 2**halvings / replicas)
        smaller_until[steps * part // train.unlabeled_stages] = size
    return Timeline(method, sizes, smaller_until)
