"""`python -m training`."""

import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ECONIBLib.core.errors import InputError
from ECONIBLib.segmentation.onnx_model import OnnxModel
from training.data.cases import Case
from training.data.layouts import find_cases
from training.evaluation.scoring import has_required_channels

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
log = partial(print, flush=True)
CasesArgument = Annotated[Path, typer.Argument(help="A directory in BraTS's or nnU-Net's layout.")]
OnnxArgument = Annotated[Path, typer.Argument(help="An ONNX file with ECONIB's metadata.")]
OutputOption = Annotated[Path, typer.Option("--out", "-o", help="The directory to write.")]
HeldOutOption = Annotated[Path | None, typer.Option(metavar="RUN", help="Use only the test cases of this run.")]
MaxCasesOption = Annotated[int | None, typer.Option(min=1, help="Use only so many cases.")]


@app.command()
def fit(
    config: Annotated[str, typer.Argument(help="A TOML file, or shipped, slices, paper, dense or deepmedic.")],
    cases: CasesArgument,
    out: OutputOption,
    changes: Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="As in the file.")] = None,
) -> None:
    """Train a network, export it and score it. The same command resumes."""
    import torch

    from training.config import read_config
    from training.run import run_training

    torch.set_flush_denormal(True)  # they slow a processor manyfold
    run_training(read_config(config, changes or []), cases, out, log)
    log((out / "scores.md").read_text(encoding="utf-8"))


@app.command()
def score(
    network: OnnxArgument,
    cases: CasesArgument,
    out: OutputOption,
    held_out: HeldOutOption = None,
    most: MaxCasesOption = None,
) -> None:
    """Score a network on labelled cases."""
    from training.evaluation import scoring
    from training.run import write_scores

    model = OnnxModel(network)
    write_scores(out, scoring.score_cases(model, _select_cases(model, cases, held_out, [])[:most], log))
    log((out / "scores.md").read_text(encoding="utf-8"))


@app.command()
def compare(first: Path, second: Path) -> None:
    """Test whether two runs' Dice differ, patient by patient."""
    from training.evaluation.tables import compare_runs

    log(compare_runs(first, second))


@app.command()
def noise(
    network: OnnxArgument,
    cases: CasesArgument,
    out: OutputOption,
    channel: Annotated[list[str] | None, typer.Option(help="Give the network only these; repeat it.")] = None,
    snr: Annotated[list[float] | None, typer.Option(min=0.01, help="Repeat it. Default: 0.5 1 2 4 8 16.")] = None,
    record: Annotated[bool, typer.Option("--record", help="Store the limit in the file, for the warning.")] = False,
    held_out: HeldOutOption = None,
    most: MaxCasesOption = None,
) -> None:
    """Measure each class's Dice against SNR."""
    from training.evaluation.noise_study import run_noise_study
    from training.export import write_metadata

    model = OnnxModel(network)
    channels = list(dict.fromkeys(channel or [])) or model.metadata.channels
    selected_cases = _select_cases(model, cases, held_out, channels)[:most]
    limit = run_noise_study(model, selected_cases, channels, snr or (0.5, 1, 2, 4, 8, 16), out, log)
    log((out / "noise.md").read_text(encoding="utf-8"))
    log(f"It loses accuracy under a measured SNR of {limit:.1f}." if limit else "It held at every SNR.")
    if record:
        write_metadata(network, replace(model.metadata, min_snr=round(limit, 1)))


@app.command()
def simulate(
    out: OutputOption,
    count: Annotated[int, typer.Option(min=1)] = 12,
    anatomy: Annotated[bool, typer.Option("--anatomy", help="Write the four sequences, without a skull.")] = False,
) -> None:
    """Write simulated cases with the channels flair, Ktrans and ve."""
    from training.data.simulated import write_anatomy_case, write_perfusion_case

    for seed in range(count):
        (write_anatomy_case if anatomy else write_perfusion_case)(out / f"simulated-{seed:03}", seed)
        log(f"{seed + 1} of {count}")


def _select_cases(network: OnnxModel, root: Path, run: Path | None, channels: list[str]) -> list[Case]:
    cases = find_cases(root, network.metadata.classes)
    if run:
        splits = json.loads((run / "run.json").read_bytes())["splits"]
        fold_paths = [run / f"fold-{number}" / "network.onnx" for number in range(1, len(splits) + 1)]
        matches = [split for split, path in zip(splits, fold_paths, strict=True) if _has_weights_of(path, network)]
        if len(splits) > 1 and not matches:
            raise InputError(
                "{--held-out} {run} has {splits_count} folds, and the network is none of theirs.",
                run=run,
                splits_count=len(splits),
            )
        names = (matches or splits)[0]["test"]
        cases = [case for case in cases if case.name in names]
    cases = [
        case for case in cases if has_required_channels(case, network.metadata) and set(channels) <= set(case.files)
    ]
    if not cases:
        raise InputError(
            "No case in {root} has {value}. Give others.",
            root=root,
            value=", ".join(channels or network.metadata.channels),
        )
    return cases


def _has_weights_of(path: Path, network: OnnxModel) -> bool:
    return path.is_file() and OnnxModel(path).sha256 == network.sha256


def main() -> None:
    """Run the command. Invalid input exits with status 2."""
    try:
        app(prog_name="python -m training")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
