"""A model's results on test images, in plain words."""

from bdkeras.reports.text import GAP, NAMES_LISTED, Lines, between, listed, percent, under
from bdkeras.runs.findings import Evaluation
from bdscreen.model.shares import with_range


def evaluation_lines(result: Evaluation) -> Lines:
    """Return the figures, each with its range, and then each class's and those at other thresholds."""
    ranges, referral = result.get("ranges", {}), result.get("referral")

    def figure(name: str, key: str, remark: str = "") -> tuple[str, str]:
        share = dict(result)[key]
        bounds = f"({between(ranges[key])})" if key in ranges else ""
        return name, f"{percent(share if isinstance(share, float) else None):>6} {bounds:<15} {remark}".rstrip()

    images = f"{result['known_images']:,} known, {result['novel_images']:,} novel"
    if result["novel_classes"]:
        images += f" ({listed(result['novel_classes'])})"
    lines = [("Test images", images + ("; each figure has its 95% range" if ranges else ""))]
    if trained_on := result.get("trained_on"):
        lines.append(("Warning", f"the model was trained on the labels of {trained_on:,} of them, which flatters it"))
    if in_pool := result.get("in_pool"):
        lines.append(("Warning", f"{in_pool:,} of them were in the model's pool, which may flatter it"))
    if "threshold_rule" in result:
        lines.append(("Threshold used", f"{result['threshold']:.4g}, {result['threshold_rule']}"))
    if not result["known_images"]:
        lines.append(("No accuracy", f"no class matches the model's: {listed(list(result['class_recall']))}"))
        lines.append(
            figure("Novel images flagged", "novel_recall", "or taken for a referred class" if referral else "")
        )
        return lines + ([GAP, *_class_lines(result)] if "class_images" in result else [])
    lines += [
        figure("Known images given the right class", "inlier_accuracy", "whether flagged as novel or not"),
        figure("The same, averaged over classes", "balanced_accuracy", "each class counts equally"),
        figure("The same, as a geometric mean", "geometric_mean", "a weak class pulls it down more"),
    ]
    if result["minority_accuracy"] is not None:
        lines.append(figure("The same, in the rarer classes", "minority_accuracy", "the half with the fewest labels"))
    lines += [
        figure("Novel images flagged", "novel_recall", "or taken for a referred class" if referral else ""),
        figure("Known images flagged by mistake", "false_flag_rate", "or referred by mistake" if referral else ""),
    ]
    if referral:
        theirs = f"{percent(referral['recall'])} of those of {listed(referral['classes'])}"
        lines.append(("Reaching a person", f"{percent(referral['share']):>6} of all the images, and {theirs}"))
    lines += [
        figure("Overall accuracy", "overall_accuracy", "right answers, averaged over the classes and 'novel'"),
        figure("Novel images ranked above known", "auroc", "by novelty; 50% is chance (AUROC)"),
        figure("Missed if 95% of known were kept", "fpr95", "of the novel images, at a threshold set on these"),
    ]
    if "class_images" in result:
        lines += [GAP, *_class_lines(result)]
    if costs := result.get("trade_off"):
        novel, known = result["novel_images"], result["known_images"]
        rows = [f"{with_range(c['novel_recall'], novel):<22}{with_range(c['false_flag_rate'], known)}" for c in costs]
        lines += [GAP, *under("At other thresholds", ["novel caught          known flagged", *rows])]
    return lines


def _class_lines(result: Evaluation) -> Lines:
    def rows(recalls: dict[str, float]) -> list[str]:
        names = sorted(recalls, key=recalls.__getitem__)
        shown = [
            f"{percent(recalls[name]):>6} {f'({between(result_ranges[name])})':<15} {name}, of {counts[name]:,}"
            for name in names[:NAMES_LISTED]
        ]
        return shown + [f"and {len(names) - NAMES_LISTED:,} better ones, in --json"] * (len(names) > NAMES_LISTED)

    result_ranges, counts = result["class_ranges"], result["class_images"]
    known = {name: recall for name, recall in result["class_recall"].items() if recall is not None}
    return under("Right and not flagged, by class", rows(known)) + under(
        "Flagged, by novel class", rows(result["novel_class_recall"])
    )
