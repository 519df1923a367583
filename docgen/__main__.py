"""`make reference`: write the generated files anew."""

import sys

from docgen.notes import ROOT, Undescribed
from docgen.pages import generate

try:
    files = generate()
except Undescribed as error:
    sys.exit(str(error))
for name, text in files.items():
    (ROOT / name).write_text(text)
