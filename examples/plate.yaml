# Six wells at three doses. Each is measured, receives its drug from a dispenser on a TTL line, and
# is measured again, with a fluorescence image of a calcium probe every second.
#
#   livetrack experiment examples/plate.yaml hardware_profiles/simulated_plate.toml --out plate
#
# The profile needs [limits.stage], stage.matrix, limits.channels and limits.lights.

name: Dose response
sequence:  # A useq-schema MDASequence.
  stage_positions:
    plate: 96-well
    a1_center_xy: [0, 0]
    selected_wells: [[0, 0, 0, 1, 1, 1], [0, 1, 2, 2, 1, 0]]  # Rows, and columns.
  channels: [Fluorescence]

phases:
  - name: baseline
    duration_s: 4
  - name: drug
    do:
      - {action: pulse, light: TTL, ms: 50}
      - {action: wait, for_s: 1}
    duration_s: 4

dose_unit: µM
conditions:
  - {name: vehicle, dose: 0, wells: [A1, B3]}
  - {name: low, dose: 1, wells: [A2, B2]}
  - {name: high, dose: 10, wells: [A3, B1]}
