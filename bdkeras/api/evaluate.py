"""`bdkeras evaluate`."""

from collections.abc import Iterable
from pathlib import Path

from bdkeras.data.dataset import content_keys
from bdkeras.evaluation.cached_model import outputs_for
from bdkeras.evaluation.scoring import figures, gathered, list_test_images, with_overlap
from bdkeras.runs.findings import Evaluation
from bdkeras.runs.folder import run_of
from bdkeras.runs.labels_used import labeled_files
from bdscreen import console
from bdscreen.files import StrPath, require_output
from bdscreen.model.file import ModelFile
from bdscreen.model.referral import referred_classes
from bdscreen.model.thresholds import choose_threshold


def evaluate(
    model: StrPath,
    test_dir: StrPath,
    *,
    report: StrPath | None = None,
    keep_known: float | None = None,
    threshold: float | None = None,
    catch_novel: float | None = None,
    refer: str | Iterable[str] = (),
) -> Evaluation:
    """Score a model on labelled images, and return what `evaluate --json` prints.

    Args:
        model: A run folder or an ONNX file.
        test_dir: Class folders or a label CSV. Classes are matched by name, and any other is novel.
        report: An .html file for the confusion matrix, the ROC curve and the worst mistakes.
        keep_known: Use the threshold that aims to keep this share of known images, such as 0.9.
        threshold: Flag images whose novelty is above this, in place of the model's own threshold.
        catch_novel: Use the threshold that aims to flag this share of novel images. It needs `fit(novel=...)`.
        refer: Known classes that go to a person too. The figures then count what reaches a person as flagged.
    """
    report = require_output(report, ".html")
    images = list_test_images(Path(test_dir))
    model_file = ModelFile(model)
    metadata = model_file.metadata
    options = {"--threshold": threshold, "--keep-known": keep_known, "--catch-novel": catch_novel}
    rule = next((f"from {name} {value:g}" for name, value in options.items() if value is not None), None)
    threshold = choose_threshold(metadata, threshold, keep_known, catch_novel)
    referred = referred_classes(refer, metadata.class_names)

    keys = content_keys(path for path, _ in images)
    scored = gathered(metadata.class_names, images, outputs_for(model_file, keys, "Evaluating"))
    result = figures(scored, metadata, threshold, rule, referred)
    result = with_overlap(result, keys.values(), labeled_files(run_of(model_file.path)).values())
    if report:
        from bdkeras.reports.evaluation_report import write_evaluation_report

        write_evaluation_report(report, scored, result)
        console.say(f"Wrote {report}.")
    return result
