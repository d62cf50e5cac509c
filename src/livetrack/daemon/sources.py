"""Creation of the frame source that a profile describes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from livetrack.acquire.attach.backend import SharedCoreBackend
from livetrack.acquire.attach.bridge import BridgeBackend
from livetrack.acquire.attach.microscope import AttachedMicroscope
from livetrack.acquire.attach.source import AttachedSource
from livetrack.acquire.micromanager.backends import (
    AdapterBackend,
    CameraBackend,
    PacedBackend,
    UsbBackend,
)
from livetrack.acquire.micromanager.cameras import PacedCamera
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.acquire.micromanager.mmcore import CMMCorePlus
from livetrack.acquire.micromanager.source import MicroManagerSource
from livetrack.acquire.push import PushSource
from livetrack.acquire.settings import AttachSettings
from livetrack.acquire.source import FrameSource
from livetrack.acquire.watch.source import DirectorySource
from livetrack.control.limits import Limits
from livetrack.core.settings import validate_settings
from livetrack.errors import ConfigurationError
from livetrack.profile import Profile, load_profile


def resolve_profile(
    source: Profile | PacedCamera | CMMCorePlus,
    profile: Profile | Path | str | None,
    limits: Limits | Mapping[str, Any] | None,
    um_per_px: float | None,
) -> Profile | None:
    """Return the profile that applies to a source. The arguments are those of `Daemon`."""
    if isinstance(profile, Path | str):
        profile = load_profile(profile)
    if isinstance(source, CMMCorePlus):
        return _build_attach_profile(profile, limits, um_per_px)
    if not isinstance(source, Profile | PacedCamera):
        raise ConfigurationError(
            f"`source` must be a Profile, a CMMCorePlus or a PacedCamera, not "
            f"{type(source).__name__}. For the Micro-Manager application, use Profile(attach={{}})."
        )
    if limits is not None or um_per_px is not None:
        raise ConfigurationError("`limits` and `um_per_px` apply only if `source` is a core.")
    if isinstance(source, Profile) and profile is not None:
        raise ConfigurationError("`source` is already a profile; omit `profile`.")
    return source if isinstance(source, Profile) else profile


def _build_attach_profile(
    profile: Profile | None, limits: Limits | Mapping[str, Any] | None, um_per_px: float | None
) -> Profile:
    profile = profile or Profile(attach=AttachSettings())
    if (section := profile.attach or profile.camera) is None:
        raise ConfigurationError("For a core, `profile` needs an [attach] or a [camera] section.")
    attach = section.model_dump(include=set(AttachSettings.model_fields))
    if um_per_px is not None:
        attach["um_per_px"] = um_per_px
    values = dict(profile) | {"camera": None, "attach": attach}
    if limits is not None:
        values["limits"] = limits
    return validate_settings(Profile, values, "Daemon")


def open_source(source: Profile | PacedCamera, core: CMMCorePlus | None = None) -> FrameSource:
    """Open a camera, or a profile's instrument or else its simulation. The caller closes it.

    Args:
        source: The camera or the profile.
        core: For a profile with `[attach]`, a core to use in place of the application's.
    """
    if isinstance(source, PacedCamera):
        paced_source = MicroManagerSource(Microscope(PacedBackend(source)))
        paced_source.repeat_detector = source.repeat_detector
        return paced_source
    if source.attach is not None:
        backend = (
            BridgeBackend(source.attach)
            if core is None
            else SharedCoreBackend(core, source.attach, source.stage.matrix)
        )
        return AttachedSource(AttachedMicroscope(backend, source.buffer_frames))
    if source.watch is not None:
        return DirectorySource(source.watch)
    if source.push is not None:
        return PushSource(source.push, source.buffer_frames)
    return MicroManagerSource(Microscope(_create_backend(source), source.buffer_frames))


def _create_backend(profile: Profile) -> CameraBackend:
    if profile.camera is not None:
        return AdapterBackend(profile.camera)
    if profile.usb is not None:
        return UsbBackend(profile.usb)
    # The simulator is slow to import.
    from livetrack.simulate.camera import SimulatedCamera
    from livetrack.simulate.vendor_cameras import VENDOR_CAMERAS, VendorCameraBackend

    scene = profile.simulation
    assert scene is not None
    if scene.adapter is not None:
        return VendorCameraBackend(VENDOR_CAMERAS[scene.adapter](scene))
    return PacedBackend(SimulatedCamera(scene))
