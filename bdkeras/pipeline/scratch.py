"""Training a backbone and its heads from scratch, on augmented pixels."""

from functools import partial

from bdkeras.data.results import classify_stored
from bdkeras.devices.cluster import current_cluster
from bdkeras.networks.inference import runner
from bdkeras.networks.trunks import scratch_trunk
from bdkeras.pipeline import steps
from bdkeras.pipeline.monitor import best_on_test, monitor_on
from bdkeras.pipeline.steps import Inputs, Trained
from bdkeras.runs.findings import Findings
from bdkeras.training.job import Job


def train_from_scratch(inputs: Inputs) -> Trained:
    """Read the images, and train the whole network on them. Nothing is cross-validated: each fold would cost a run."""
    settings, run = inputs.settings, inputs.run
    images = steps.gather_images(inputs.listing, inputs.keys, *steps.store_pixels(inputs, inputs.keys))

    def make_job(count: int) -> Job:
        return Job(settings, scratch_trunk(settings), images.dataset, count, inputs.devices)

    record = steps.begin_run(inputs, images, steps.choose_steps(inputs, make_job))
    job = make_job(record.steps)
    findings = Findings()
    if settings.train.test_every and current_cluster().is_chief:
        monitor = monitor_on(inputs, images.dataset.class_names)
        steps.train_job(inputs, job, monitor)
        findings["best_on_test"] = best_on_test(run, job.timeline.stages[-1].start)
    else:
        steps.train_job(inputs, job)

    classifier = job.classifier()
    classify = partial(steps.classify_files, classifier, inputs)
    on_arrays = runner(classifier, inputs.devices)
    from_store = partial(classify_stored, on_arrays, on_arrays.at_once, inputs.keys, images.store, images.unreadable)
    return Trained(
        mode="scratch",
        record=record,
        method=job.method,
        threshold=job.threshold(),
        images=images,
        classifier=classifier,
        classify=classify,
        # With `crop_from`, the store holds larger images than the classifier takes.
        classify_training=classify if settings.data.crop_from else from_store,
        findings=findings,
    )
