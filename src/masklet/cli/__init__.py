"""The `masklet` command: parse, call, print. Heavy imports wait inside the commands, so `--help` is quick."""

import logging
import sys
import warnings

import typer

from masklet.cli import demo, distill, evaluate, export, finetune, node, redact, render, run, train, view
from masklet.cli.printing import MessageHandler, complain
from masklet.errors import MaskletError, describe_error

_INTERRUPTED = 130  # what Typer makes of Ctrl-C

app = typer.Typer(
    help="Video instance segmentation: masks, lasting ids and classes for every object in a video.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(run.run)
app.command()(view.view)
app.command()(export.export)
app.command("eval")(evaluate.evaluate)
app.command()(render.render)
app.command()(redact.redact)
app.command()(train.train)
app.command()(distill.distill)
app.command()(finetune.finetune)
app.command(context_settings={"ignore_unknown_options": True})(node.node)


def main(arguments: list[str] | None = None, **models: object) -> None:
    """Run a command and exit. A user's mistake is one line on standard error.

    `models` are instances to use in place of the default `detector`, `segmenter`, `classifier` and `reid`.
    """
    # A redirected output on Windows has a code page, which a file's name may not fit.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    log = logging.getLogger("masklet")
    log.setLevel(logging.INFO)
    log.addHandler(handler := MessageHandler())
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # ours is lower, and has its own message
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        status = app(arguments or ["--help"], prog_name="masklet", standalone_mode=False, obj=models)
        if status == _INTERRUPTED:
            complain("stopped; to go on, give the same command again")
    except typer.TyperException as error:
        complain(error.format_message())
        status = error.exit_code
    except (MaskletError, OSError) as error:
        complain(describe_error(error))
        status = 1
    finally:
        log.removeHandler(handler)
    sys.exit(status or 0)
