"""Coded concepts. Written out, since pydicom's dictionary of all codes is slow to import."""

from pydicom.sr.coding import Code

from ECONIBLib.core.kinetic_models import KINETIC_MODELS
from ECONIBLib.core.quantities import QUANTITIES
from ECONIBLib.core.regions import PRIVATE_CODING_SCHEME, Segment

MAPS = {name: (Code(*quantity.dicom_concept), Code(*quantity.dicom_unit)) for name, quantity in QUANTITIES.items()}
MODELS = {name: Code(*model.dicom_code) for name, model in KINETIC_MODELS.items() if model.dicom_code}
DERIVATIONS = {
    "median": Code("373099004", "SCT", "Median"),
    "mean": Code("373098007", "SCT", "Mean"),
    "p90": Code("p90", PRIVATE_CODING_SCHEME, "90th percentile"),
    "p95": Code("p95", PRIVATE_CODING_SCHEME, "95th percentile"),
    "hot_spot": Code("hot_spot", PRIVATE_CODING_SCHEME, "Hot spot: highest median in a 0.5 ml sphere"),
}
ALTERED_STRUCTURE = Code("49755003", "SCT", "Morphologically Abnormal Structure")
TISSUE = Code("85756007", "SCT", "Tissue")
SPATIAL_CONCEPT = Code("309825002", "SCT", "Spatial and Relational Concept")
BRAIN = Code("12738006", "SCT", "Brain")
BRAIN_MRI = Code("24590-2", "LN", "Brain MRI")
NEURAL_NETWORK = Code("123110", "DCM", "Artificial Intelligence")
HISTOGRAM_ANALYSIS = Code("123105", "DCM", "Histogram Analysis")
VOLUME = Code("118565006", "SCT", "Volume")
ENHANCING_VOLUME = Code("enhancing_volume", PRIVATE_CODING_SCHEME, "Enhancing volume")
LONG_AXIS, SHORT_AXIS = Code("103339001", "SCT", "Long Axis"), Code("103340004", "SCT", "Short Axis")
RELATIVE_VP = Code("relative_vp", PRIVATE_CODING_SCHEME, "Median vp relative to normal-appearing white matter")
COVERAGE = Code("coverage", PRIVATE_CODING_SCHEME, "Fraction inside the DCE slab")
MILLILITER, MILLIMETER = Code("ml", "UCUM", "milliliter"), Code("mm", "UCUM", "millimeter")
PERCENT = Code("%", "UCUM", "percent")
COMMENT, DEVICE = Code("121106", "DCM", "Comment"), Code("121007", "DCM", "Device")
REPORT = Code("18748-4", "LN", "Diagnostic Imaging Report")


def get_segment_code(segment: Segment) -> Code:
    """Return the property type of `segment`."""
    assert segment.dicom_code
    return Code(*segment.dicom_code)
