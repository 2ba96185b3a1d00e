"""What a run says of its student."""

from bdkeras.reports.text import Lines, percent
from bdkeras.runs.findings import Agreement, Findings, StudentFindings
from bdscreen.common.console import counted

# On the tasks in docs/research/results.md, students agree more than this.
POOR_AGREEMENT = 0.7


def student_lines(student: StudentFindings) -> Lines:
    """Return how the student was taught, and how far it agrees with its teacher."""
    views = ", ".join([*student["changes"], "shifted"])
    tuning = f"tuned for {counted(student['tuning_steps'], 'step')}" if student["tuning_steps"] else "not tuned"
    lines = [("The student", f"saw the images {views}; its network was {tuning}")]
    if not (agreement := student["agreement"]):
        return lines
    text = f"{percent(_share(agreement))} of {agreement['images']:,} held-out images"
    if agreement["teacher_flags"]:
        text += f"; it flags {agreement['shared_flags']:,} of the {agreement['teacher_flags']:,} that the teacher flags"
    lines.append(("Answers as its teacher", text))
    if agreement["teacher_right"] != agreement["student_right"]:
        right = f"{agreement['student_right']:,} of {agreement['labels']:,} held-out labels right"
        lines.append(("", f"it gets {right}, and the teacher {agreement['teacher_right']:,}"))
    return lines


def simple_classifier(findings: Findings) -> str:
    """Return what to call the baseline that a run's held-out accuracy stands beside."""
    return "a simple classifier" + " on the teacher's features" * ("student" in findings)


def disagreement(agreement: Agreement) -> str | None:
    """Return the warning for a student that is far from its teacher, if it is."""
    if _share(agreement) >= POOR_AGREEMENT:
        return None
    return (
        f"the student gives its teacher's answer for only {percent(_share(agreement))} of the held-out images. "
        "Give it more unlabelled images, or leave out --profile light if you can afford to."
    )


def _share(agreement: Agreement) -> float:
    return agreement["same_answer"] / agreement["images"]
