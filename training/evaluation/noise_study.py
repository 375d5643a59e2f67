"""Each class's Dice against SNR, for any network."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ECONIBLib.imaging.grid import compute_dice, find_bounding_box
from ECONIBLib.segmentation.noise import estimate_snr
from ECONIBLib.segmentation.onnx_model import OnnxModel
from ECONIBLib.segmentation.postprocessing import segment_scans
from training.data.cases import Case
from training.evaluation.corruptions import add_noise
from training.evaluation.plots import plot_noise
from training.evaluation.scoring import split_predicted_regions
from training.evaluation.tables import Row, format_markdown_table, group_rows, write_rows

MAX_DICE_LOSS = 0.05  # of any class's Dice
TRIAL_KEYS = ("noise", "channel", "snr", "region")
MARGIN_MM = 20  # that is kept round a stripped brain


def run_noise_study(
    model: OnnxModel,
    cases: list[Case],
    channels: list[str],
    snrs: Sequence[float],
    output_directory: Path,
    log: Callable[[str], None],
) -> float:
    """Writes the tables and the plot. Returns the SNR, as the product measures it, under which the network fails."""
    targets = [*channels, "all"] if len(channels) > 1 else ["all"]
    trials = [("none", "all", np.inf), *(("uniform", name, 0.0) for name in targets[:-1])]
    trials += [
        (noise_type, name, snr) for noise_type in ("gaussian", "rician") for name in targets for snr in sorted(snrs)
    ]
    metadata, rows = model.metadata, []
    for number, case in enumerate(cases):
        log(f"Case {number + 1} of {len(cases)}: {len(trials)} trials")
        scans = case.read_scans(channels)
        first = next(iter(scans.values()))
        box = find_bounding_box(first.array > 0, np.ceil(MARGIN_MM / first.grid.spacing_mm))
        true_masks = case.split_regions(case.read_labels(first, metadata.classes)[box], metadata.classes)
        scans = {name: scan.crop(box) for name, scan in scans.items()}
        for noise_type, target, snr in trials:
            random = np.random.default_rng(number)
            corrupted_names = [name for name in scans if target in (name, "all")]
            input_scans = scans | {
                name: add_noise(scans[name], noise_type, snr, random)
                for name in corrupted_names
                if noise_type != "none"
            }
            predicted_masks = split_predicted_regions(
                segment_scans(input_scans, model, align=False).labels.array, metadata, channels
            )
            trial = {"case": case.name, "noise": noise_type, "channel": target, "snr": snr}
            trial["measured_snr"] = min(estimate_snr(input_scans[name]) for name in corrupted_names)
            rows += [
                trial | {"region": n, "dice": compute_dice(mask, true_masks[n])}
                for n, mask in predicted_masks.items()
                if n in true_masks
            ]
    means = [
        dict(zip(TRIAL_KEYS, key, strict=True))
        | {n: float(np.mean([row[n] for row in group])) for n in ("measured_snr", "dice")}
        for key, group in group_rows(rows, TRIAL_KEYS).items()
    ]
    output_directory.mkdir(parents=True, exist_ok=True)
    write_rows(output_directory / "noise.csv", rows)
    by_trial = group_rows(means, TRIAL_KEYS[:3])
    lines = [[*key, group[0]["measured_snr"], *(row["dice"] for row in group)] for key, group in by_trial.items()]
    header = [*TRIAL_KEYS[:3], "measured snr", *(row["region"] for row in by_trial[trials[0]])]
    (output_directory / "noise.md").write_text(format_markdown_table([header, *lines]), encoding="utf-8")
    plot_noise(output_directory / "noise.png", means)
    return max(map(_find_failure_snr, group_rows(means, ["region"]).values()))


def _find_failure_snr(means: list[Row]) -> float:
    """Where the first curve falls through the clean Dice less the tolerated loss; 0 if none does."""
    min_dice, limit = means[0]["dice"] - MAX_DICE_LOSS, 0.0
    for curve in group_rows((row for row in means if 0 < row["snr"] < np.inf), TRIAL_KEYS[:2]).values():
        for low, high in zip(curve, [*curve[1:], means[0]], strict=True):
            if low["dice"] < min_dice <= high["dice"]:
                # In the noise level, since the clean scan's SNR may be any multiple of the last trial's.
                dices, snrs = (np.array([row[name] for row in (low, high)]) for name in ("dice", "measured_snr"))
                limit = max(limit, 1 / float(np.interp(min_dice, dices, 1 / snrs)))
    return limit
