"""Execution of actions on the microscope's devices, within the limits of a profile."""
