"""One image that sums up a slice of a result: for a cohort's thumbnails and for DICOM Secondary Captures."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ECONIBLib.analysis.result import Result
from ECONIBLib.core.quantities import DISPLAYED_QUANTITIES
from ECONIBLib.outputs.renderer import ResultRenderer, SliceFigure
from ECONIBLib.outputs.slices import create_color_bar, select_slices
from ECONIBLib.outputs.tables import RESEARCH_USE

SLICE_SIZE_PX = 420


def create_overview_figures(result: Result, max_slice_count: int = 1) -> list[list[SliceFigure]]:
    """Return the outlined anatomy, Ktrans and ve for each of some slices: first one through each lesion, then more."""
    renderer, measurements = ResultRenderer(result), result.measurements
    lesions = [*measurements.lesions, *measurements.foci]
    slice_indices = select_slices(renderer.reported_voxels, renderer.grid, 1)
    for lesion in lesions[:max_slice_count]:
        slice_indices += select_slices(lesion.primary.voxels, renderer.grid, 1)
    if lesions:
        slice_indices += select_slices(measurements.regions["tumor"].voxels, renderer.grid, max_slice_count)
    views = renderer.create_views(sorted(list(dict.fromkeys(slice_indices))[:max_slice_count]), SLICE_SIZE_PX)
    return [[renderer.render_anatomy(view), *renderer.render_maps(view, DISPLAYED_QUANTITIES)[1:]] for view in views]


def render_overview(figures: Sequence[SliceFigure]) -> Image.Image:
    """Return `figures` side by side, with their orientation letters, colour scales and legend."""
    size, middle = SLICE_SIZE_PX, SLICE_SIZE_PX // 2
    image = Image.new("RGB", (size * len(figures), size + 84))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(15)
    for index, figure in enumerate(figures):
        left, legend_top = index * size, size + 26
        image.paste(Image.fromarray(figure.rgb), (left, 22))
        draw.text((left + 10, 3), figure.title, font=font)
        positions = ((10, middle), (size - 10, middle), (middle, 10), (middle, size - 10))
        for letter, (x, y) in zip(figure.letters, positions, strict=True):
            draw.text((left + x, 22 + y), letter, font=font, anchor="mm", stroke_width=2, stroke_fill="black")
        if scale := figure.scale:
            color_bar = create_color_bar(scale, size - 20).astype(np.uint8)
            image.paste(Image.fromarray(np.tile(color_bar, (12, 1, 1))), (left + 10, legend_top))
            draw.text((left + 10, legend_top + 14), f"{scale.low:g}", font=font)
            draw.text((left + size - 10, legend_top + 14), f"{scale.high:g} {scale.unit}", font=font, anchor="ra")
            continue
        for position, segment in enumerate(figure.outlines):
            color = tuple(round(255 * channel) for channel in segment.color)
            draw.text((left + 10 + position % 2 * middle, legend_top + position // 2 * 18), segment.name, color, font)
    draw.text((10, size + 64), f"ECONIB. {RESEARCH_USE}", "gray", font)
    return image


def write_thumbnail(path: Path, result: Result) -> None:
    """Write the overview of the slice with the most enhancing tumour, in the format of `path`'s suffix."""
    image = render_overview(create_overview_figures(result)[0])
    image.resize((image.width * 2 // 3, image.height * 2 // 3)).save(path)
