"""Makes every load, in subprocesses too, verify its graph after each pass and check the declarations of rules."""

import os

os.environ.setdefault("ORTOLAN_VERIFY", "1")
