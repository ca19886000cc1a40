version: 1
grace: 0s
listen: 9405
gpus:
  - { match: A10, vfs: all, mig: false }
  - { match: L40S, vfs: 8, mixedSizes: true }
  - { match: RTX 4090, passthrough: true }
  - { match: "0000:00:02.0", ignore: true }
