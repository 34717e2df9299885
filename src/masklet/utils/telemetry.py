"""Import the dependencies that report usage by default, with their telemetry off."""

import os
import sys
from types import ModuleType
from typing import Any

from masklet.errors import MaskletError


def import_openvino() -> ModuleType:
    """Import OpenVINO, with its own do-nothing stub in place of `openvino_telemetry`.

    OpenVINO sends an event on import unless importing that package fails. Making it fail needs no opt-out
    file, so the user's choice for other programs stays as it is.
    """
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


def import_hub() -> ModuleType:
    """Import the Hugging Face client, with telemetry off even if it has been imported already."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub.constants
    import huggingface_hub.errors
    import huggingface_hub.utils

    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    return huggingface_hub


def import_ray() -> Any:
    """Import Ray, with telemetry off in this process and in any that it starts."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise MaskletError('`ray` needs Ray: in a clone, run pip install ".[ray]"') from None
    return ray


def import_ray_commands() -> Any:
    """Import the module of Ray's own command line, with telemetry off."""
    import_ray()
    from ray.scripts import scripts

    return scripts
