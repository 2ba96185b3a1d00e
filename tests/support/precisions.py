"""What an export at a lower precision must keep."""

import numpy as np
import onnx

import bdkeras
from bdscreen.model.file import ModelFile
from helpers import invoke


def assert_close_to_fp32(run, precision, images):
    result = invoke("export", run, "--precision", precision, "--force")
    path = run / f"model-{precision}.onnx"
    assert result.stdout.strip() == str(path) and all(
        word in result.stderr for word in ("MB ->", "images/s", "the same")
    )
    assert path.stat().st_size < 0.9 * (run / "model.onnx").stat().st_size
    full, small = (bdkeras.predict(model, images).rows for model in (run, path))
    assert np.mean([a.label == b.label for a, b in zip(full, small, strict=True)]) >= 0.9
    assert small[0].model != full[0].model and [row.novelty for row in small] != [row.novelty for row in full]
    assert sum(node.op_type == "Cast" for node in onnx.load(path).graph.node) < 30
    model = ModelFile(path)
    pixels = np.random.default_rng(0).integers(0, 256, (3, *[model.metadata.image_size] * 2, 3), dtype=np.uint8)
    np.testing.assert_allclose(model.run(pixels[:1])["novelty"], model.run(pixels)["novelty"][:1], rtol=2e-3, atol=1e-4)
