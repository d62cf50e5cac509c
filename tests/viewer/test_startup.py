"""The live page while its run compiles."""

import pytest

from tests.support.startup import is_light_on, start_compiling_run


@pytest.mark.parametrize("should_halt", [False, True])
def test_live_page_shows_preview_and_progress_until_run_starts(driver, should_halt):
    with start_compiling_run() as (daemon, is_compiled, _):
        driver.window.connect_to_daemon(daemon.endpoint)
        page = driver.window.live_page
        view, status_bar = page.image_panel.image_view, page.status_bar
        driver.wait_until(lambda: "light on" in status_bar.state_label.text())
        driver.wait_until(lambda: view.painted_frame_count > 1)
        assert view.display_frame.image.pixels.shape == (192, 256)
        assert view.status_message is None
        assert status_bar.progress_bar.isVisible()
        assert not page.run_control.control_error
        if should_halt:
            driver.click_button(page.controls.stop_button)
            driver.wait_until(lambda: not is_light_on(daemon))
            driver.wait_until(lambda: "Starting" in status_bar.state_label.text())
        is_compiled.set()
        expected_text = "Stopped" if should_halt else "Live"
        driver.wait_until(lambda: expected_text in status_bar.state_label.text())
        driver.wait_until(lambda: page.run_control.state is not None)
        assert not status_bar.progress_bar.isVisible()
