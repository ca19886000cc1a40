# CAD workstations on an A10. The card's VFs must be on; each device takes one.
name: cad
type: A10-8Q
count: 2
placement:
  policy: spread # the least loaded card first, so that users slow each other down as little as can be
# Written in order to files inside each new device's sysfs folder.
attributes:
  nvidia/vgpu_params: frame_rate_limiter=0
