"""Give a command the options that `core.settings` declares."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

from ECONIBLib.core.diagnostics import format_flag
from ECONIBLib.core.settings import OPTION_SPECS, OptionSpec, Settings

type Command = Callable[..., None]


def add_options(names: Iterable[str], show_defaults: bool = True) -> Callable[[Command], Command]:
    """Return a decorator. Its command receives the options in `**options`, as None where the user gave none."""

    def decorate(command: Command) -> Command:
        declared = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [parameter for parameter in declared if parameter.kind is not parameter.VAR_KEYWORD]
        parameters += [_create_parameter(name, OPTION_SPECS[name], show_defaults) for name in names]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _create_parameter(name: str, spec: OptionSpec, show_default: bool) -> inspect.Parameter:
    default = getattr(Settings, name, None) if show_default else None
    help_text = spec.help if spec.group == "Inputs" else f"{spec.label}. {spec.help}"
    help_text += "" if default in (None, ()) else f" Default: {default}."
    metavar = "|".join([*spec.choices, *["FILE"] * spec.accepts_file]) or spec.unit
    metavar = metavar or ("INPUT" if spec.value_type is str else "NUMBER")
    value_type: Any = list[spec.value_type] if spec.repeated else spec.value_type  # type: ignore[name-defined]
    annotation = Annotated[value_type | None, typer.Option(format_flag(name), help=help_text, metavar=metavar)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
