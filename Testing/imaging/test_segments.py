import numpy as np
import pytest

from ECONIBLib import InputError
from ECONIBLib.core.regions import SUBREGIONS, TUMOR, VESSEL, Segment
from ECONIBLib.imaging.files import write_nrrd
from ECONIBLib.imaging.grid import Grid
from ECONIBLib.imaging.label_maps import read_segment_set, write_segmentation
from ECONIBLib.imaging.segments import interpret_tumor_segments, select_vessel

GRID = Grid((8, 20, 20), np.diag([1.0, 1, 2, 1]))
OUTER, MIDDLE, INNER, APART = np.s_[1:7, 1:12, 1:12], np.s_[2:6, 3:10, 3:10], np.s_[3:5, 5:8, 5:8], np.s_[2:5, 15:, 15:]


def draw_labels(*boxes_and_values):
    labels = np.zeros(GRID.shape, np.uint8)
    for box, value in boxes_and_values:
        labels[box] = value
    return labels


def read_labels(path, labels):
    write_nrrd(path / "mask.nrrd", labels, GRID)
    return read_segment_set(path / "mask.nrrd")


def read_named_boxes(path, segments_and_boxes):
    layers = {(segment,): draw_labels((box, 1)) for segment, box in segments_and_boxes}
    write_segmentation(path / "mask.seg.nrrd", GRID, layers)
    return read_segment_set(path / "mask.seg.nrrd")


def create_segment(name):
    return Segment(f"Segment_{len(name)}", name, 1, (1, 1, 1))


@pytest.mark.parametrize("enhancing_label", [3, 4])
def test_nested_labels_are_subregions(tmp_path, enhancing_label):
    labels = draw_labels((OUTER, 2), (MIDDLE, enhancing_label), (INNER, 1))
    tumor = interpret_tumor_segments(read_labels(tmp_path, labels))
    assert np.array_equal(tumor.labels.array, np.minimum(labels, 3)) and not tumor.warning


def test_label_4_beside_label_3_is_a_cavity(tmp_path):
    tumor = interpret_tumor_segments(read_labels(tmp_path, draw_labels((OUTER, 2), (MIDDLE, 3), (INNER, 4))))
    assert np.array_equal(tumor.cavity.array, draw_labels((INNER, 1))) and not tumor.labels.array[INNER].any()


@pytest.mark.parametrize(
    ("values", "second_box"), [((1, 2), APART), ((1, 2), np.s_[1:7, 12:, 1:12]), ((10, 41), INNER)]
)
def test_other_labels_are_ambiguous_and_reported_apart(tmp_path, values, second_box):
    labels = draw_labels((OUTER, values[0]), (second_box, values[1]))
    tumor = interpret_tumor_segments(read_labels(tmp_path, labels))
    assert np.array_equal(tumor.labels.array, labels > 0) and "ambiguous" in tumor.warning
    assert [roi.name for roi in tumor.rois] == [f"mask label {value}" for value in values]


def test_edit_of_known_subregions_keeps_their_meaning(tmp_path):
    labels = draw_labels((OUTER, 2), (APART, 3))
    assert np.array_equal(interpret_tumor_segments(read_labels(tmp_path, labels), True).labels.array, labels)


def test_own_segmentation_round_trips(tmp_path):
    labels, vessel = draw_labels((OUTER, 2), (MIDDLE, 3), (INNER, 1)), draw_labels((APART, 1))
    write_segmentation(tmp_path / "a.seg.nrrd", GRID, {SUBREGIONS: labels, (VESSEL,): vessel})
    segments = read_segment_set(tmp_path / "a.seg.nrrd")
    assert np.array_equal(interpret_tumor_segments(segments).labels.array, labels)
    assert np.array_equal(select_vessel(segments).array, vessel)


@pytest.mark.parametrize(
    ("tumor_segment", "name"),
    [(TUMOR, "Lesion 2"), (TUMOR, "Белое вещество"), (create_segment("GTV"), "Normal white matter near tumour")],
)
def test_extra_segment_never_joins_the_tumor(tmp_path, tumor_segment, name):
    boxes = [(create_segment(name), APART), (tumor_segment, OUTER), (create_segment("Resection cavity"), INNER)]
    tumor = interpret_tumor_segments(read_named_boxes(tmp_path, boxes))
    assert np.array_equal(tumor.labels.array, draw_labels((OUTER, 1))) and [roi.name for roi in tumor.rois] == [name]
    assert np.array_equal(tumor.cavity.array, draw_labels((INNER, 1)))


def test_segments_without_a_tumor_name_are_refused(tmp_path):
    with pytest.raises(InputError, match="do not say which"):
        interpret_tumor_segments(
            read_named_boxes(tmp_path, [(create_segment("A"), OUTER), (create_segment("BB"), APART)])
        )


def test_image_is_refused_as_a_mask(tmp_path):
    with pytest.raises(InputError, match="grey levels"):
        read_labels(tmp_path, np.arange(np.prod(GRID.shape)).astype(np.uint8).reshape(GRID.shape))
