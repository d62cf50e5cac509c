import re
import shutil
import subprocess

import pytest

from tests.support.live import EXAMPLES, make_small_profile, run_in_background

DIRECTORY = EXAMPLES / "node"


@pytest.mark.skipif(
    not (shutil.which("node") and (DIRECTORY / "node_modules").is_dir()),
    reason="install Node.js, and run npm ci in examples/node",
)
def test_node_client_subscribes_and_sends_command():
    with run_in_background(make_small_profile()) as live:
        command = ["node", DIRECTORY / "client.mjs", live.daemon.endpoint]
        output = subprocess.check_output(command, text=True, timeout=120)
        assert live.core.getExposure() == 5
    assert re.fullmatch(r"Frame \d+ has \d+ cells\.\nThe exposure is 5 ms\.\n", output)
