"""Learning curves, and Dice against SNR."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from training.evaluation.tables import Row, group_rows


def plot_learning(path: Path, epochs: Sequence[Row]) -> None:
    """Write the loss and validation Dice of each epoch as a PNG file."""
    figure = Figure((8, 3), layout="constrained")
    for axes, name, label in zip(
        figure.subplots(1, 2), ("loss", "dice"), ("Training loss", "Validation Dice"), strict=True
    ):
        axes.plot([epoch["step"] for epoch in epochs], [epoch[name] for epoch in epochs], "o-")
        axes.set(xlabel="Step", ylabel=label)
    figure.savefig(path)


def plot_noise(path: Path, means: Sequence[Row]) -> None:
    """Write each region's Dice against SNR as a PNG file."""
    regions = list(dict.fromkeys(row["region"] for row in means))
    channels = list(dict.fromkeys(row["channel"] for row in means if row["noise"] != "none"))
    curves = group_rows(means, ("region", "noise", "channel"))
    figure = Figure((1 + 3 * len(regions), 5.5), layout="constrained")
    grid = figure.subplots(2, len(regions), squeeze=False, sharex=True, sharey=True)
    for line, noise_type in zip(grid, ("gaussian", "rician"), strict=True):
        for axes, region in zip(line, regions, strict=True):
            axes.axhline(curves[region, "none", "all"][0]["dice"], color="grey", linestyle=":", label="no noise")
            for number, channel in enumerate(channels):
                snr, dice = ([row[name] for row in curves[region, noise_type, channel]] for name in ("snr", "dice"))
                axes.plot(snr, dice, ".-", color=f"C{number}", label=channel)
                for row in curves.get((region, "uniform", channel), []):
                    axes.plot(min(snr) / 1.5, row["dice"], "x", color=f"C{number}")
            axes.set(xscale="log", ylim=(-0.03, 1), title=f"{region}, {noise_type.capitalize()} noise")
            axes.set_xticks(snr, [f"{value:g}" for value in snr])
            axes.set_xticks([], minor=True)
            axes.set(xlabel="SNR (×: uniform noise alone)", ylabel="Dice")
            axes.label_outer()
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right center", title="Noisy channel")
    figure.savefig(path)
