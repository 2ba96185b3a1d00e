"""What a model file gives away about the images that it was trained on."""

from typing import TypedDict

from bdscreen.model import examples
from bdscreen.model.file import ModelFile
from bdscreen.model.training_summary import summary_of


class Holdings(TypedDict):
    """What a model file holds of single training images.

    Attributes:
        pictures: The number of labelled images of which it has a small picture, the label and the embedding.
        embeddings: The number of training images whose embeddings it has for telling drift.
        embeddings_in_weights: Whether its weights may have such embeddings too, as a pretrained backbone's heads do.
    """

    pictures: int
    embeddings: int
    embeddings_in_weights: bool


def holdings_of(model: ModelFile) -> Holdings:
    """Look into a model file."""
    summary = summary_of(model)
    return {
        "pictures": model.properties.get(examples.ONNX_KEY, "").count('"data:image/'),
        "embeddings": len(summary.landmarks) if summary else 0,
        "embeddings_in_weights": model.metadata.provenance.get("training") in ("frozen", "finetuned", "taught"),
    }
