"""The results of `evaluate` and `info` as (name, value) lines, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any

Lines = list[tuple[str, str]]

SUSPECTS_SHOWN = 10
TRAINING = {"scratch": "from scratch", "frozen": "frozen", "finetuned": "fine-tuned"}
METRICS = {
    "inlier_accuracy": ("Inlier accuracy", "known images given the right class, flags aside"),
    "overall_accuracy": ("Overall accuracy", "mean recall over the classes and 'novel'"),
    "balanced_accuracy": ("Balanced accuracy", "mean recall over the classes, flags aside (bACC)"),
    "geometric_mean": ("Geometric mean", "of those recalls (GM)"),
    "minority_accuracy": ("Minority accuracy", "their mean over the half of the classes with the fewest labels"),
    "auroc": ("AUROC", "how well novelty ranks novel images above known ones"),
    "fpr95": ("FPR95", "novel images missed when 95% of known ones are kept"),
    "novel_recall": ("Novel recall", "novel images flagged"),
    "false_flag_rate": ("False flags", "known images flagged"),
}


def aligned(lines: Lines) -> str:
    width = max(len(name) for name, _ in lines)
    return "\n".join(f"{name:<{width}}  {value}" for name, value in lines)


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def evaluation_lines(result: Mapping[str, Any]) -> Lines:
    novel = f" ({', '.join(result['novel_classes'])})" if result["novel_classes"] else ""
    return [
        ("Test images", f"{result['known_images']:,} known, {result['novel_images']:,} novel{novel}"),
        *(
            (name, f"{percent(result[key]):>6}  {meaning}")
            for key, (name, meaning) in METRICS.items()
            if key != "minority_accuracy" or result[key] is not None
        ),
    ]


def model_lines(description: Mapping[str, Any]) -> Lines:
    if description["status"] == "assisted":
        return [("Status", "this worker's part is done; the chief writes the run folder")]
    if description["status"] == "unfinished":
        progress = f"step {description['step']:,} of {description['steps']:,}"
        return [("Status", f"unfinished, saved at {progress}; the same `bdkeras fit` resumes it")]
    made, size = description["provenance"], description["image_size"]
    backbone = f"{made['backbone']} ({TRAINING[made['training']]})"
    counts = zip(description["class_names"], made["labeled_counts"], strict=True)
    lines = [
        ("Model", f"{description['model_id']} (format {description['format_version']}, {description['status']})"),
        ("Classes (labels)", ", ".join(f"{name} ({count:,})" for name, count in counts)),
        ("Unlabelled images", f"{made['unlabeled_count']:,}"),
        ("Input", f"{size}×{size} RGB, resized by {description['resize']}"),
        (
            "Training",
            f"{made['method']} with {backbone}, {made['steps']:,} steps, seed {made['seed']}",
        ),
        ("Threshold", f"{description['threshold']:.4g}: {description['calibration']['rule']}"),
        ("Made", f"{made['created']} by bdkeras {made['bdkeras']} on {made['device']}"),
    ]
    if reduced := made.get("reduced"):
        agreement = f"agreed with fp32 on {percent(reduced['agreement'])} of {reduced['images']:,} images"
        lines.append(("Precision", f"{reduced['precision']}; {agreement}"))
    return lines + _finding_lines(description.get("findings", {}))


def _finding_lines(findings: Mapping[str, Any]) -> Lines:
    lines: Lines = []
    if count := findings.get("unreadable_images"):
        lines.append(("Unreadable files", f"{count:,}, listed in skipped.csv"))
    if validation := findings.get("cross_validation"):
        lines += _cross_validation_lines(validation)
    if count := findings.get("pool_left_out"):
        lines.append(("Left out", f"{count:,} pool images, by the time limit"))
    if (share := findings.get("novel_share")) is not None:
        estimate = f"about {share:.0%}" if share else "0%: no novel category stands out, given this many labels"
        lines.append(("Novel in the pool", estimate))
    if pool := findings.get("pool"):
        lines += _pool_lines(pool)
    if "test" in findings:
        lines += evaluation_lines(findings["test"])
    if other := findings.get("cross_dataset"):
        lines.append(("With other data sets", f"{percent(other['overall_accuracy'])} overall accuracy"))
    if best := findings.get("best_on_test"):
        figures = f"{percent(best['inlier_accuracy'])} inlier, {percent(best['overall_accuracy'])} overall"
        lines.append(("Best on test", f"{figures} at step {best['step']:,} (picked on test images; not this model)"))
    return lines


def _cross_validation_lines(validation: Mapping[str, Any]) -> Lines:
    accuracy = f"{percent(validation['accuracy'])} accuracy on {validation['images']:,} labelled images"
    lines = [("Cross-validation", f"{accuracy}; a labels-only probe gets {percent(validation['probe_accuracy'])}")]
    suspects = validation["suspect_labels"]
    for suspect in suspects[:SUSPECTS_SHOWN]:
        verdict = (
            f"labelled {suspect['label']}, but looks like {suspect['closest_class']} ({suspect['confidence']:.2f})"
        )
        lines.append(("Check this label", f"{suspect['path']} is {verdict}"))
    if len(suspects) > SUSPECTS_SHOWN:
        lines.append(("Check this label", f"and {len(suspects) - SUSPECTS_SHOWN:,} more, in `bdkeras info --json`"))
    return lines


def _pool_lines(pool: Mapping[str, Any]) -> Lines:
    known = ", ".join(f"{name} {count:,}" for name, count in pool["known"].items())
    lines = [("Pool", f"{percent(pool['flagged_share'])} flagged; {known} (rows in pool_predictions.csv)")]
    return lines + [("Warning", warning) for warning in pool["warnings"]]
