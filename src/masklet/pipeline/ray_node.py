"""Starting a node of a Ray cluster, and explaining a failure to reach one."""

import io
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from unittest.mock import patch
from urllib.parse import urlsplit

from masklet.errors import MaskletError, first_line
from masklet.utils.telemetry import import_ray, import_ray_commands

_CONNECT_SECONDS = 10


def run_node(join: str | None, port: int, ray_options: Sequence[str] = ()) -> None:
    """Run `ray start` in this process until Ctrl-C, with token authentication and without the dashboard.

    The node joins the head at the address `join`. Without one it is the head, and listens on `port`.
    """
    os.environ["RAY_AUTH_MODE"] = "token"
    if join:
        with connecting_to(join):  # tries the token, since ray start would end in a traceback
            import_ray_commands().ensure_token_if_auth_enabled(create_token_if_missing=False)
            import_ray()._raylet.GcsClient(address=join)
        _ray_command("start", "--block", f"--address={join}", *ray_options)
        return
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError):
        raise MaskletError(f"port {port} is in use or not allowed: choose another with `port`") from None
    with redirect_stdout(io.StringIO()):  # it prints the token
        _ray_command("get-auth-token", "--generate")
    # Even with usage reports off and --include-dashboard=false, this method starts a process that queries
    # the clouds' metadata addresses and reports that reports are off. `patch` fails if Ray renames it.
    with patch("ray._private.node.Node.start_api_server"):
        _ray_command("start", "--block", "--head", f"--port={port}", *ray_options)


def _ray_command(*arguments: str) -> None:
    scripts = import_ray_commands()
    try:
        with suppress(scripts.click.Abort):  # what Click makes of Ctrl-C
            scripts.cli.main(list(arguments), "ray", standalone_mode=False)
    except scripts.click.ClickException as error:
        raise MaskletError(f"ray {arguments[0]} failed: {error.format_message()}") from None


@contextmanager
def connecting_to(address: str) -> Iterator[None]:
    """Check that something listens at `address`, and turn a failure to connect to it into one line."""
    ray = import_ray()
    try:
        if address != "auto":  # Ray itself would go on trying for many minutes
            place = urlsplit(address if "://" in address else f"//{address}")
            socket.create_connection((place.hostname, place.port or 0), _CONNECT_SECONDS).close()
        with _stderr_discarded():  # Ray's core logs a refused token by itself
            yield
    except ray.exceptions.AuthenticationError:
        raise MaskletError(
            f"the token for Ray at {address} is missing or wrong: copy ~/.ray/auth_token from the head "
            "to this machine, or name a copy in RAY_AUTH_TOKEN_PATH"
        ) from None
    except (OSError, RuntimeError, ValueError) as error:
        raise MaskletError(f"cannot reach Ray at {address}: {first_line(error)}") from error


@contextmanager
def _stderr_discarded() -> Iterator[None]:
    """Discard what is written to file descriptor 2, by C++ code too."""
    saved, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(null, 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(null)
