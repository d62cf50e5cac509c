"""The only importer of pymmcore-plus, whose import sets the root logger to DEBUG."""

import logging
import os
from pathlib import Path

_root_log_level = logging.getLogger().level

from pymmcore import CMMCore  # noqa: E402
from pymmcore_plus import (  # noqa: E402
    CMMCorePlus,
    DeviceInitializationState,
    DeviceType,
    Metadata,
    find_micromanager,
)
from pymmcore_plus.experimental.unicore import (  # noqa: E402
    CameraDevice,
    Device,
    GenericDevice,
    ShutterDevice,
    StageDevice,
    StateDevice,
    UniMMCore,
    XYStageDevice,
)

# At DEBUG, the numba compiler would flood the log handler of a user.
logging.getLogger().setLevel(_root_log_level)

__all__ = [
    "CMMCore",
    "CMMCorePlus",
    "CameraDevice",
    "Device",
    "DeviceInitializationState",
    "DeviceType",
    "GenericDevice",
    "Metadata",
    "ShutterDevice",
    "StageDevice",
    "StateDevice",
    "UniMMCore",
    "XYStageDevice",
    "create_core",
    "find_micromanager",
]

_SIGNALS_VARIABLE = "PYMM_SIGNALS_BACKEND"


def create_core[Core: CMMCorePlus](core_type: type[Core], adapters: Path | None = None) -> Core:
    """Return a core whose events do not depend on Qt's event loop, even if a Qt application exists.

    Args:
        core_type: The class of the core.
        adapters: The directory of the device adapters, if not the default.
    """
    previous_backend = os.environ.get(_SIGNALS_VARIABLE)
    os.environ[_SIGNALS_VARIABLE] = "psygnal"
    try:
        return core_type(mm_path=str(adapters) if adapters else None)
    finally:
        if previous_backend is None:
            os.environ.pop(_SIGNALS_VARIABLE, None)
        else:
            os.environ[_SIGNALS_VARIABLE] = previous_backend
