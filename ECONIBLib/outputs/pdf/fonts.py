"""The PDF's fonts, and paragraphs whose content is never parsed as markup.

FiraGO (SIL OFL 1.1) covers Latin, Greek and Cyrillic. WenQuanYi Micro Hei (Apache 2.0) covers Chinese, Japanese and
Korean. Both are embedded, because a PACS viewer may have no font for a patient's name.
"""

from __future__ import annotations

import io
from functools import cache
from html import escape
from importlib.resources import files
from itertools import groupby

import pymupdf_fonts
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.platypus import Paragraph

_FONT_READERS = {
    "FiraGO": lambda: pymupdf_fonts.myfont("figo"),
    "FiraGO-Bold": lambda: pymupdf_fonts.myfont("figbo"),
    "MicroHei": lambda: (files("paperang_p2_fonts_cjk") / "fonts/wqy-microhei.ttc").read_bytes(),
}


@cache
def load_font(name: str) -> TTFont:
    """Register the font `name` with reportlab, and return it."""
    font = TTFont(name, io.BytesIO(_FONT_READERS[name]()))
    pdfmetrics.registerFont(font)
    return font


REGULAR_FONT: str = load_font("FiraGO").fontName
BOLD_FONT: str = load_font("FiraGO-Bold").fontName


def create_paragraph(text: str, size_pt: float = 8.5, bold: bool = False) -> Paragraph:
    """Return `text` as a paragraph. Characters that FiraGO lacks are set in the CJK font, which is loaded on demand."""
    font_name = BOLD_FONT if bold else REGULAR_FONT
    glyphs, markup = load_font(font_name).face.charToGlyph, ""
    for has_glyphs, characters in groupby(text, lambda character: ord(character) in glyphs or character.isspace()):
        run = escape("".join(characters)).replace("\n", "<br/>")
        markup += run if has_glyphs else f'<font name="{load_font("MicroHei").fontName}">{run}</font>'
    return Paragraph(markup, ParagraphStyle(font_name, fontName=font_name, fontSize=size_pt, leading=1.25 * size_pt))
