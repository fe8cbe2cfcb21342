"""rapidocr: detect, orient and read three drawn lines."""

import json

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rapidocr import RapidOCR

page = Image.new("RGB", (720, 260), "white")
for row, line in enumerate(["Invoice 20417", "Twelve bags of millet", "Total: 318.50 EUR"]):
    ImageDraw.Draw(page).text((30, 25 + 75 * row), line, fill="black", font=ImageFont.load_default(42))
r = RapidOCR()(np.asarray(page))
print(
    json.dumps(
        {
            "text": r.txts,
            "scores": [round(float(s), 3) for s in r.scores],
            "boxes": r.boxes.round().astype(int).tolist(),
        }
    )
)
