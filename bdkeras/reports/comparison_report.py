"""`compare --report`: the verdict, and the images that changed."""

from pathlib import Path

from bdkeras.evaluation.comparison import Comparison
from bdkeras.reports.comparison_text import change_in_words, comparison_lines
from bdscreen.common.parallel import map_ahead
from bdscreen.images.rendering import Rendering
from bdscreen.report.page import write_page
from bdscreen.report.pictures import thumbnail

IMAGES_OF_A_KIND = 120
KINDS = {"Now wrong": "a", "Now right": "b", "Wrong in another way": None}


def write_comparison_report(
    path: Path, result: Comparison, name_of_a: str, name_of_b: str, rendering: Rendering
) -> None:
    """Write one self-contained page about how two models differ."""
    sections = []
    for title, right in KINDS.items():
        images = [image for image in result["changed"] if image["right"] == right]
        shown = images[:IMAGES_OF_A_KIND]
        pictures = map_ahead(lambda image: thumbnail(image["path"], rendering=rendering), shown)
        cards = [
            (image["path"], picture, change_in_words(image)) for image, picture in zip(shown, pictures, strict=True)
        ]
        sections.append((title, len(images), cards))
    lines = comparison_lines(result, name_of_a, name_of_b)
    write_page(path, "bdkeras.reports", "comparison_report.html", lines=lines, sections=sections)
