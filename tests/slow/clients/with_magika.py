"""magika: name the type of several made-up files."""

import io
import json
import zipfile

from magika import Magika

packed = io.BytesIO()
with zipfile.ZipFile(packed, "w") as z:
    z.writestr(zipfile.ZipInfo("a.txt", (2020, 1, 1, 0, 0, 0)), "feather " * 300)
files = {
    "python": "import os\n\n" + "".join(f"def f{i}(x):\n    return os.path.join(x, str({i}))\n\n" for i in range(12)),
    "json": json.dumps([{"id": i, "bird": "bunting", "seen": i % 2 == 0} for i in range(30)], indent=1),
    "csv": "id,bird,grams\n" + "".join(f"{i},bunting,{19 + i % 7}\n" for i in range(60)),
    "html": "<!DOCTYPE html><html><body><ul>" + "<li><a href='/b'>bird</a></li>\n" * 20 + "</ul></body></html>",
    "c": '#include <stdio.h>\nint main(void) {\n  for (int i = 0; i < 9; i++) printf("%d", i);\n  return 0;\n}\n',
    "zip": packed.getvalue(),
}
magika = Magika()
found = {k: magika.identify_bytes(v if isinstance(v, bytes) else v.encode()) for k, v in files.items()}
print(json.dumps({k: [str(r.output.label), round(r.score, 3)] for k, r in found.items()}))
