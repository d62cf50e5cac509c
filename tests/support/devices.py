"""Python devices with the faults of real drivers, and configurations that load them."""

import itertools
import threading
import time

import numpy as np

from livetrack.acquire.micromanager.mmcore import CameraDevice, ShutterDevice
from livetrack.acquire.settings import CameraSettings

DEMO = "Device,Camera,DemoCamera,DCam\nProperty,Core,Initialize,1\nProperty,Core,Camera,Camera\n"
TWO_CAMERAS = """\
Device,Left,DemoCamera,DCam
Device,Right,DemoCamera,DCam
Device,Both,Utilities,Multi Camera
Property,Core,Initialize,1
Property,Right,Mode,Color Test Pattern
Property,Both,Physical Camera 1,Left
Property,Both,Physical Camera 2,Right
Property,Core,Camera,Both
"""


def write_python_config(camera_class_name):
    """Return the text of a configuration with `Lamp` and a camera of this module."""
    return (
        f"#py pyDevice,Camera,{__name__},{camera_class_name}\n#py pyDevice,Lamp,{__name__},Lamp\n"
        "Property,Core,Initialize,1\n"
        "#py Property,Core,Camera,Camera\n#py Property,Core,Shutter,Lamp\n"
    )


def make_demo_profile(properties=(), **settings):
    """Return the settings of Micro-Manager's demonstration camera, with a 128×96 sensor."""
    camera_properties = {"OnCameraCCDXSize": 128, "OnCameraCCDYSize": 96} | dict(properties)
    defaults = {"config": "demo", "clock": "camera", "properties": {"Camera": camera_properties}}
    return CameraSettings(**defaults | settings)


def stall_reader(microscope, duration_s):
    """Block the thread that reads the core's buffer, once."""

    def sleep_once():
        del microscope.buffer.pop_image
        time.sleep(duration_s)

    microscope.buffer.pop_image = sleep_once


class Lamp(ShutterDevice):
    """Prints each change of state, for a test in another process."""

    is_on = False

    def get_open(self):
        return self.is_on

    def set_open(self, open):
        if open != self.is_on:
            print("lamp on\n" if open else "lamp off\n", end="", flush=True)
        self.is_on = open


class InitiallyOnLamp(Lamp):
    is_on = True


class Counting(CameraDevice):
    """Delivers 100 fps, with the frame index in every pixel."""

    period_s = 0.01

    def shape(self):
        return (50, 70)

    def dtype(self):
        return np.uint16

    def get_exposure(self):
        return 1.0

    def set_exposure(self, exposure):
        raise NotImplementedError

    def iter_deliveries(self):
        """Yield the delivery time in periods, and the pixel value, of each image."""
        return ((index, index) for index in itertools.count())

    def start_sequence(self, n, get_buffer):
        start_s = time.perf_counter()
        for delivery_periods, value in self.iter_deliveries():
            time.sleep(max(0, start_s + delivery_periods * self.period_s - time.perf_counter()))
            get_buffer(self.shape(), self.dtype())[:] = value
            yield {}


class Fast(Counting):
    period_s = 0.0005


class Bursty(Counting):
    """Delivers four images at a time."""

    period_s = 0.025

    def iter_deliveries(self):
        return ((index // 4 * 4, index) for index in itertools.count())


class Repeating(Counting):
    """Delivers every second image twice."""

    def iter_deliveries(self):
        return ((index, index - index // 3) for index in itertools.count())


class Unplugged(Counting):
    """Ends each sequence after 20 images."""

    def iter_deliveries(self):
        return ((index, index) for index in range(20))


class Triggered(Counting):
    """Has a long pause between two triggers."""

    def initialize(self):
        self.register_property("TriggerMode", default_value="External Edge")

    def iter_deliveries(self):
        return ((index + 70 * (index > 4), index) for index in itertools.count())


class Flaky(Counting):
    """Fails after ten images when it is first loaded, and works after a reload."""

    load_count = 0

    def initialize(self):
        Flaky.load_count += 1
        self.is_first_load = Flaky.load_count == 1
        self.unloaded = threading.Event()

    def shutdown(self):
        self.unloaded.set()

    def iter_deliveries(self):
        yield from itertools.islice(super().iter_deliveries(), 10 if self.is_first_load else None)
        self.simulate_failure()

    def simulate_failure(self):
        pass


class Throwing(Flaky):
    def simulate_failure(self):
        raise OSError("USB transfer failed")


class Stalling(Flaky):
    def simulate_failure(self):
        self.unloaded.wait(60)


class Vanishing(Flaky):
    """Fails to initialize on its first two reloads."""

    def initialize(self):
        super().initialize()
        if Flaky.load_count in (2, 3):
            raise OSError("no camera found")


class Silent(Flaky):
    """Hangs after ten images, and at once after a reload."""

    def simulate_failure(self):
        time.sleep(3600)

    def iter_deliveries(self):
        return super().iter_deliveries() if self.is_first_load else self.simulate_failure()
