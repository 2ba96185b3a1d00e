"""The results of `evaluate` and `info` in plain words, as (name, value) lines for the terminal and the pages alike."""

from typing import TYPE_CHECKING

from bdkeras.runs.findings import CrossValidationFindings, Evaluation, Findings, PoolFindings

if TYPE_CHECKING:  # These load NumPy, which `--help` must not wait for.
    from bdkeras.runs.description import Description
    from bdscreen.model.metadata import Provenance, Reduction

Lines = list[tuple[str, str]]

SUSPECTS_SHOWN = 10
FEWEST_TO_ESTIMATE = 10
TRAINING = {"scratch": "from scratch", "frozen": "frozen", "finetuned": "fine-tuned", "keras": "trained in Keras"}
RESIZING = {
    "stretch": "each image is stretched to fit",
    "center_crop": "each image is cropped to its central square",
    "inner_crop": "each image is cropped to ⅞ of its central square",
}


def aligned(lines: Lines) -> str:
    """Return the lines as two columns of text."""
    width = max(len(name) for name, _ in lines)
    return "\n".join(f"{name:<{width}}  {value}" for name, value in lines)


def percent(share: float | None) -> str:
    """Return a share as "12.3%", or "n/a" for None."""
    return "n/a" if share is None else f"{share:.1%}"


def evaluation_lines(result: Evaluation) -> Lines:
    """Return the lines that describe a model's results on test images."""
    images = f"{result['known_images']:,} known, {result['novel_images']:,} novel"
    if result["novel_classes"]:
        images += f" ({', '.join(result['novel_classes'])})"
    lines = [
        ("Test images", images),
        _figure("Known images given the right class", result["inlier_accuracy"], "whether flagged as novel or not"),
        _figure("The same, averaged over classes", result["balanced_accuracy"], "each class counts equally"),
        _figure("The same, as a geometric mean", result["geometric_mean"], "a weak class pulls it down more"),
    ]
    if (rarer := result["minority_accuracy"]) is not None:
        lines.append(_figure("The same, in the rarer classes", rarer, "the half with the fewest labels"))
    return [
        *lines,
        _figure("Novel images flagged", result["novel_recall"]),
        _figure("Known images flagged by mistake", result["false_flag_rate"]),
        _figure("Overall accuracy", result["overall_accuracy"], "right answers, averaged over the classes and 'novel'"),
        _figure("Novel images ranked above known", result["auroc"], "by novelty; 50% is chance (AUROC)"),
        _figure("Novel images missed", result["fpr95"], "if the threshold kept 95% of these known images"),
    ]


def model_lines(description: "Description") -> Lines:
    """Return the lines that describe a model and what its run found, or how far an unfinished run has come."""
    if description["status"] == "assisted":
        return [("Status", "this worker's part is done; the chief writes the run folder")]
    if description["status"] == "unfinished":
        progress = f"step {description['step']:,} of {description['steps']:,}"
        return [("Status", f"unfinished, saved at {progress}; the same `bdkeras fit` resumes it")]
    provenance = description["provenance"]
    size = description["image_size"]
    # Models of version 0.1.0 cite the paper in their rule.
    rule = description["calibration"]["rule"].replace(" (Eq. 15)", "")
    return [
        ("Model", f"{description['model_id']} (format {description['format_version']}, {description['status']})"),
        *_class_lines(description["class_names"], provenance.get("labeled_counts")),
        *_count_lines("Unlabelled images", provenance.get("unlabeled_count")),
        ("Input", f"{size}×{size} RGB; {RESIZING[description['resize']]}"),
        ("Training", _training(provenance)),
        ("Threshold", f"{description['threshold']:.4g}: {rule}"),
        ("Made", _origin(provenance)),
        *_precision_lines(provenance.get("reduced")),
        *_finding_lines(description.get("findings", Findings())),
    ]


def _figure(name: str, share: float | None, remark: str = "") -> tuple[str, str]:
    return name, f"{percent(share):>6}  {remark}".rstrip()


def _count_lines(name: str, count: int | None, remark: str = "") -> Lines:
    return [] if count is None else [(name, f"{count:,}{remark}")]


def _class_lines(names: list[str], counts: list[int] | None) -> Lines:
    if counts is None:
        return [("Classes", ", ".join(names))]
    listed = ", ".join(f"{name} ({count:,})" for name, count in zip(names, counts, strict=True))
    return [("Classes (labelled images)", listed)]


def _training(provenance: "Provenance") -> str:
    backbone: str | None = provenance.get("backbone")
    steps: int | None = provenance.get("steps")
    seed: int | None = provenance.get("seed")
    text = provenance["method"]
    if backbone:
        text += f" with {backbone}"
    text += f" ({TRAINING[provenance['training']]})"
    if steps is not None:
        text += f", {steps:,} steps"
    if seed is not None:
        text += f", seed {seed}"
    return text


def _origin(provenance: "Provenance") -> str:
    text = f"{provenance['created']} by bdkeras {provenance['bdkeras']}"
    device: str | None = provenance.get("device")
    return f"{text} on {device}" if device else text


def _precision_lines(reduction: "Reduction | None") -> Lines:
    if reduction is None:
        return []
    agreement = f"agreed with fp32 on {percent(reduction['agreement'])} of {reduction['images']:,} images"
    return [("Precision", f"{reduction['precision']}; {agreement}")]


def _finding_lines(findings: Findings) -> Lines:
    lines = _count_lines("Unreadable files", findings.get("unreadable_images") or None, ", listed in skipped.csv")
    lines += _feature_lines(findings)
    if validation := findings.get("cross_validation"):
        lines += _cross_validation_lines(validation)
    lines += _count_lines("Left out", findings.get("pool_left_out") or None, " unlabelled images, by the time limit")
    lines += _count_lines("Near-duplicates", findings.get("pool_duplicates"), " unlabelled images, which count once")
    if (share := findings.get("novel_share")) is not None:
        lines.append(("Novel among the unlabelled", _novel_share(share, findings.get("novel_share_range"))))
    if "novel_share_range" in findings and "cross_validation" in findings:
        lines.append(("Novel images caught", _novel_caught(findings)))
    if pool := findings.get("pool"):
        lines += _pool_lines(pool)
    if test := findings.get("test"):
        lines += evaluation_lines(test)
    if cross_dataset := findings.get("cross_dataset"):
        accuracy = percent(cross_dataset["overall_accuracy"])
        lines.append(("With other data sets", f"{accuracy} overall accuracy"))
    if best := findings.get("best_on_test"):
        lines.append(("Best on test", _best_on_test(best)))
    return lines


def _feature_lines(findings: Findings) -> Lines:
    lines = []
    if len(shares := findings.get("block_shares", [])) > 1:
        names = ["early (colour, texture)", "middle (parts)", "last (whole objects)"][-len(shares) :]
        mix = ", ".join(f"{share:.0%} {name}" for share, name in zip(shares, names, strict=False))
        lines.append(("Layers chosen", mix))
    if light := findings.get("light"):
        verdict = "it loses much here" if light["loses_much"] else "no large loss shows"
        figures = f"{light['accuracy']:.0%}, and {light['standard_accuracy']:.0%} at full size"
        lines.append(("Light profile", f"{verdict}: a quick classifier of the labelled images gets {figures}"))
    if findings.get("kept_frozen"):
        lines.append(("Fine-tuning", "did not improve on the frozen model, which was kept"))
    return lines


def _cross_validation_lines(validation: CrossValidationFindings) -> Lines:
    accuracy = f"{percent(validation['accuracy'])} on {validation['images']:,} labelled images, held out in turn"
    baseline = f"{percent(validation['probe_accuracy'])} by a simple classifier that ignores the unlabelled images"
    lines = [("Estimated accuracy", accuracy), ("For comparison", baseline)]
    if unseen := validation.get("never_held_out"):
        reason = f"cannot be told, as these classes have only one distinct labelled image: {', '.join(unseen)}"
        lines = [("Estimated accuracy", reason)]
    elif validation["images"] < FEWEST_TO_ESTIMATE:
        lines = [("Estimated accuracy", f"cannot be told from {validation['images']:,} labelled images")]
    suspects = validation["suspect_labels"]
    for suspect in suspects[:SUSPECTS_SHOWN]:
        likeness = f"looks like {suspect['closest_class']} ({suspect['confidence']:.2f})"
        lines.append(("Check this label", f"{suspect['path']} is labelled {suspect['label']}, but {likeness}"))
    if len(suspects) > SUSPECTS_SHOWN:
        lines.append(("Check this label", f"and {len(suspects) - SUSPECTS_SHOWN:,} more, in `bdkeras info --json`"))
    return lines


def _novel_share(share: float, bounds: list[float] | None) -> str:
    """Describe the pool's novel share. Runs on the first release's features have no range for it."""
    if bounds is None and share:
        return f"about {share:.0%}, judging by the whole set; the share that is flagged may differ"
    if bounds is None:
        return "cannot be told: no novel category stands out, given this many labels"
    if bounds == [0, 1]:
        return "cannot be told from so few distinct images"
    if bounds[0] < 0.005:
        return f"perhaps none, and at most about {max(bounds[1], 0.01):.0%}"
    return f"about {share:.0%} (90% range: {bounds[0]:.0%} to {bounds[1]:.0%})"


def _novel_caught(findings: Findings) -> str:
    if "novel_caught" not in findings:
        return "cannot be told: too few of the images that were held out are clearly novel"
    low, high = findings["novel_caught_range"]
    return f"about {findings['novel_caught']:.0%} of those are flagged (90% range: {low:.0%} to {high:.0%})"


def _pool_lines(pool: PoolFindings) -> Lines:
    known = ", ".join(f"{name} ({count:,})" for name, count in pool["known"].items())
    flagged = f"{percent(pool['flagged_share'])}; the rest are {known} (rows in pool_predictions.csv)"
    return [("Unlabelled images flagged", flagged), *(("Warning", warning) for warning in pool["warnings"])]


def _best_on_test(best: dict[str, float]) -> str:
    figures = f"{percent(best['inlier_accuracy'])} of known images right, {percent(best['overall_accuracy'])} overall"
    return f"{figures} at step {best['step']:,} (picked on test images; not this model)"
