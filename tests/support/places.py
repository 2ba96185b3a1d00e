"""Where the tests find the checkout's own files."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
RELEASED = ROOT / "tests" / "released"
RELEASE = RELEASED / "f52c1f0"
PUBLIC_FORMATS = Path(os.environ.get("BDKERAS_FORMATS", ROOT.parent / "shared" / "formats"))
