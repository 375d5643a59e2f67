"""Tiny made-up cases, in the layouts that training reads."""

import json

import numpy as np

from ECONIBLib.imaging.files import write_mask
from ECONIBLib.imaging.grid import Volume
from ECONIBLib.simulation.brain import draw_brain
from ECONIBLib.simulation.tissues import WHITE

# Of air, fluid, grey and white matter; then of necrosis, oedema and enhancing tumour.
LEVELS = {
    "t1": (0, 30, 80, 100, 50, 70, 75),
    "t1c": (0, 30, 80, 100, 40, 70, 220),
    "t2": (0, 200, 110, 80, 260, 210, 170),
    "flair": (0, 25, 110, 90, 160, 200, 170),
}


def make_case(seed):
    random = np.random.default_rng(seed)
    brain, tumor = draw_brain(random, random.uniform(26, 34), 5.0)
    tissue = np.where(tumor > 0, tumor + 3, np.minimum(brain.array, WHITE))  # the deep nuclei count as white matter
    tissue, tumor = (np.flip(array, 2 if seed % 2 else ()) for array in (tissue, tumor))
    noise = 1 + 0.04 * random.standard_normal((len(LEVELS), *tumor.shape))
    scans = {name: np.take(levels, tissue) * own for (name, levels), own in zip(LEVELS.items(), noise, strict=True)}
    return {name: Volume(array.astype(np.float32), brain.grid) for name, array in scans.items()}, tumor


def write_brats(root, count=7):
    """As in 2018, when enhancing tumour was 4."""
    for seed in range(count):
        scans, tumor = make_case(seed)
        scans["seg"] = Volume(np.take(np.uint8([0, 1, 2, 4]), tumor), scans["t1"].grid)
        for name, scan in scans.items():
            write_mask(
                root / "HGG" / f"Brats18_{seed}_1" / f"Brats18_{seed}_1_{name.replace('t1c', 't1ce')}.nii.gz", scan
            )
    return root


def write_nnunet(root, count=7):
    """Numbered as the Decathlon does, where oedema is 1."""
    for seed in range(count):
        scans, tumor = make_case(seed)
        for number, scan in enumerate(scans.values()):
            write_mask(root / "imagesTr" / f"case_{seed}_{number:04}.nii.gz", scan)
        write_mask(root / "labelsTr" / f"case_{seed}.nii.gz", Volume(np.take(np.uint8([0, 2, 1, 3]), tumor), scan.grid))
    labels = {"background": 0, "edema": 1, "non-enhancing tumor": 2, "enhancing tumour": 3}
    names = dict(enumerate(["T1w", "t1gd", "T2w", "FLAIR"]))
    (root / "dataset.json").write_text(json.dumps({"channel_names": names, "labels": labels, "file_ending": ".nii.gz"}))
    return root
