gpus:
  - match: L40S
    vfs: all
  - match: RTX 4090
    passthrough: true
