"""The options that several commands share. Those of `Settings` are made from its own declarations."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import reduce, wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option

from masklet.settings import DEFAULT_CHECKPOINTS, OPTIONS, Mode, Settings, unused_settings

Command = Callable[..., None]

Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
ResultsFolder = Annotated[
    Path, Option("--output", "-o", help="Each video gets a folder of its name in this one.")
]
OverwriteResult = Annotated[bool, Option("--overwrite", help="Replace a result that is there already.")]
OverwriteVideo = Annotated[bool, Option("--overwrite", help="Replace what this command wrote there before.")]
Like = Annotated[Path | None, Option(help="A YouTube-VIS annotation file, for its video and category ids.")]

Data = Annotated[list[Path], Argument(help="Annotated video or images, in any format that masklet reads.")]
ModelFolder = Annotated[Path, Option("--output", "-o", help="The model's folder.")]
Classes = Annotated[str | None, Option(help="Learn only these, such as person,dog; or a vocabulary's.")]
Weights = Annotated[str | None, Option(help="Each data set's share of the examples, such as 0.8,0.2.")]
Validation = Annotated[list[Path] | None, Option(help="Annotations to score on, and not learn from.")]
Footage = Annotated[list[Path] | None, Option(help="A folder with the annotations' videos.")]
Size = Annotated[int | None, Option(help="The short side that the network sees, in pixels.")]
Seed = Annotated[int, Option(help="Decides the first weights and the examples.")]
OverwriteModel = Annotated[bool, Option("--overwrite", help="Replace a model or other training there.")]
Steps = Annotated[int | None, Option(help="How many steps to train, in place of minutes.")]


def takes_settings(*names: str) -> Callable[[Command], Command]:
    """Give a command an option for each of these fields of `Settings`, which it gets as `**settings`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def call(**arguments: Any) -> None:
            command(
                **{name: value for name, value in arguments.items() if value is not None or name not in names}
            )

        own = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for parameter in inspect.signature(command).parameters.values()
            if parameter.kind is not parameter.VAR_KEYWORD
        ]
        required = [parameter for parameter in own if parameter.default is parameter.empty]
        parameters = [*required, *map(_parameter, names), *own[len(required) :]]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return call

    return decorate


def _parameter(name: str) -> inspect.Parameter:
    """Declare a field of `Settings` as Typer wants it."""
    option = OPTIONS[name]
    field: Any = next(field for field in fields(Settings) if field.name == name)
    declaration = Option(
        *([option.flag] if option.flag else []),
        help=option.help,
        metavar=option.metavar,
        rich_help_panel=option.panel,
        parser=parse_time if option.metavar == "TIME" else None,
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None if field.default == () else field.default,
        annotation=Annotated[option.cli_type or field.type.__origin__, declaration],
    )


def with_models(context: Context, settings: Mapping[str, Any], mode: Mode = Mode.DETECTOR) -> dict[str, Any]:
    """Put the instances that `main` was given in place of the default checkpoints that a mode uses."""
    defaults = {role for role, name in DEFAULT_CHECKPOINTS.items() if settings.get(role) == name}
    replaceable = defaults - set(unused_settings(mode))
    return {**settings, **{role: model for role, model in context.obj.items() if role in replaceable}}


def parse_time(text: str) -> float:
    """Read seconds, or a time such as 1:30 or 1:02:30."""
    try:
        return reduce(lambda larger, part: 60 * larger + part, map(float, text.split(":", 2)))
    except ValueError:
        raise BadParameter("expected seconds, or a time such as 1:30 or 1:02:30") from None


def parse_ids(text: str, option: str, example: str) -> list[int]:
    try:
        return [int(id) for id in text.split(",")]
    except ValueError:
        raise BadParameter(f"expected track ids, as in {example}", param_hint=option) from None


def parse_weights(weights: str | None) -> list[float] | None:
    try:
        return [float(weight) for weight in weights.split(",")] if weights else None
    except ValueError:
        raise BadParameter("expected numbers, such as 0.8,0.2", param_hint="--weights") from None
