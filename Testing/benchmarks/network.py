"""The shipped network beside the first paper's."""

from ECONIBLib.segmentation.inference import predict_probabilities
from ECONIBLib.segmentation.onnx_model import PAPER_MODEL_PATH, OnnxModel
from Testing.benchmarks.timing import measure_seconds
from Testing.support.studies import PAPER_SIZE, SMALL, simulate_scans


def measure_rows(directory):
    exam = SMALL | {name: PAPER_SIZE[name] for name in ("anatomy_shape", "anatomy_voxel_mm")}
    scans = {"t2": simulate_scans(anatomy="t2", **exam).anatomy.to_volume()}
    shipped, paper = OnnxModel(), OnnxModel(PAPER_MODEL_PATH)
    shipped_s, paper_s = (
        measure_seconds(lambda: predict_probabilities(scans, shipped), 3),
        measure_seconds(lambda: predict_probabilities(scans, paper)),
    )
    yield "Device", "Shipped network (s)", "The first paper's (s)", "Ratio"
    yield shipped.device, shipped_s, paper_s, shipped_s / paper_s
