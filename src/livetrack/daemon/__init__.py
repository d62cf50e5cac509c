"""The live run, which connects a frame source to analysis, rules, devices, stream and storage."""
