from livetrack.errors import ConfigurationError, replace_parameter_names


def test_error_exposes_parameters_for_front_ends():
    error = ConfigurationError("Specify `fps` and `um_per_px` for fps.avi.")
    assert error.parameters == ["fps", "um_per_px"]
    message = replace_parameter_names(str(error), {"fps": "--fps"})
    assert message == "Specify --fps and um_per_px for fps.avi."
