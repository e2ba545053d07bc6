"""Redraw the manual's pictures. A page's picture is the last figure that its examples draw."""

import io
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

DOCS = Path(__file__).parent

if __name__ == "__main__":
    plt.switch_backend("agg")
    for page in sorted(DOCS.rglob("*.md")):
        text = page.read_text("utf-8")
        if f"pictures/{page.stem}.png" in text and (len(sys.argv) == 1 or page.stem in sys.argv):
            exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {})
            plt.savefig(drawing := io.BytesIO(), dpi=100)
            plt.close("all")
            Image.open(drawing).convert("RGB").quantize(256).save(DOCS / "pictures" / f"{page.stem}.png", optimize=True)
