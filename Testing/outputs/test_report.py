import shutil
from dataclasses import replace

import numpy as np
import pytest
from pypdf import PdfReader

import ECONIBLib
from ECONIBLib.outputs.findings import format_number
from ECONIBLib.outputs.overview import create_overview_figures
from ECONIBLib.outputs.pdf.document import format_patient, write_document
from ECONIBLib.outputs.pdf.fonts import create_paragraph, load_font
from ECONIBLib.outputs.renderer import ResultRenderer, fit_color_scale
from ECONIBLib.outputs.slices import select_slices
from Testing.support.small_series import reorder_axes
from Testing.support.studies import SMALL, create_head, simulate_scans, write_files, write_mask


def read_pages(path):
    return [" ".join(page.extract_text().split()) for page in PdfReader(path).pages]


def test_first_page_leads_with_the_enhancing_tumor_and_later_pages_agree(result):
    first, evidence, settings = read_pages(result.folder / "report.pdf")
    enhancing = result.summary["regions"]["enhancing"]
    median = f"{enhancing['Ktrans']['median']:.3f}"
    expected = [
        "Simulated Head",
        "2026-01-15",
        f"{enhancing['volume_ml']:.1f} ml of enhancing tumour: median Ktrans {median}",
    ]
    expected += [f"Ktrans in the enhancing tumour median {median}", "research use", "haematocrit 0.45 (assumed)"]
    assert [text for text in expected if text not in first] == []
    assert all(text in evidence for text in ("Input function", "Reference white matter", f"{median} ("))
    assert "TR 4.5 ms header" in settings


@pytest.mark.parametrize(
    "name",
    [
        "Müller^Zoë",
        "Иванов^Пётр",
        "Νίκος",
        "山田^太郎=やまだ^たろう",
        "张^小东",
        "홍^길동",
        "<b>&amp;</i>^<img src='x'/>",
    ],
)
def test_patient_name_is_text_with_embedded_glyphs(result, tmp_path, name):
    write_document(tmp_path / "a.pdf", "Title", [create_paragraph(format_patient(replace(result.patient, name=name)))])
    assert name.replace("^", " ").replace("=", " / ") in read_pages(tmp_path / "a.pdf")[0]
    assert set(map(ord, name)) <= {*load_font("FiraGO").face.charToGlyph, *load_font("MicroHei").face.charToGlyph}


def test_left_tumor_is_under_the_letter_l_however_it_is_stored(result):
    assert result.tumor.grid.to_lps(np.argwhere(result.tumor.array).mean(axis=0))[0] > 15
    anatomy, tumor = (reorder_axes(v, (2, 0, 1), (True, False, True)) for v in (result.aligned.anatomy, result.tumor))
    tumor, study = replace(result.tumor, array=tumor.array, grid=tumor.grid), replace(result.aligned, anatomy=anatomy)
    for variant in (result, replace(result, tumor=tumor, aligned=study)):
        figure = create_overview_figures(variant)[0][0]
        outline = np.argwhere(np.ptp(figure.rgb, axis=2) > 100)
        assert figure.letters == "RLAP" and outline[:, 1].mean() > 0.6 * figure.rgb.shape[1]


def test_map_leaves_normal_brain_gray_and_outlines_leave_the_rim_visible(result):
    renderer = ResultRenderer(result)
    (view,) = renderer.create_views(
        select_slices(result.measurements.regions["reference"].voxels, renderer.grid, 1), 200
    )
    contrast, ktrans, vp = (np.ptp(figure.rgb, axis=2) > 0 for figure in renderer.render_maps(view, ["Ktrans", "vp"]))
    reference, enhancing = (
        view.sample(replace(result.vif_mask, array=result.measurements.regions[key].voxels), 0) > 0
        for key in ("reference", "enhancing")
    )
    assert reference.any() and not (ktrans | vp)[reference].any()
    assert ktrans[enhancing].mean() > 0.99 and not contrast[enhancing].any()


def test_color_scale_and_digits_suit_small_values():
    assert fit_color_scale("Ktrans", np.linspace(0, 0.0028, 100)).high == 0.003
    assert list(map(format_number, [0.000427, 0.0021, 0.1234, 0, None])) == ["0.00043", "0.0021", "0.123", "0", "–"]


def test_lesion_outside_the_slab_is_listed_but_not_pictured(result, tmp_path):
    labels = result.tumor.array.copy()
    labels[:2, 45:55, 25:35] = 1
    directory = shutil.copytree(result.folder, tmp_path / "out")
    ECONIBLib.refit(directory, tumor_mask=write_mask(tmp_path / "mask.nrrd", labels, result.tumor.grid))
    first_page = read_pages(directory / "report.pdf")[0]
    assert "Lesion 1, left" in first_page and "Lesion 2 right" in first_page and "Lesion 2, " not in first_page


def test_study_without_tumor_has_a_report(tmp_path):
    files = write_files(tmp_path, simulate_scans(create_head(tumor_radius_mm=0), **SMALL))
    summary = ECONIBLib.analyze(out=tmp_path / "out", **files).summary
    assert summary["regions"]["tumor"]["volume_ml"] == 0 and summary["lesions"] == summary["foci"] == []
    assert "No tumour was found" in read_pages(tmp_path / "out/report.pdf")[0]
