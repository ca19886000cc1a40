# Intel GVT-g, here on a UHD 630. Its types share one pool, so sizes can mix.
name: kiosk
type: i915-GVTg_V5_8 # by id, because older kernels give these types no name
count: 1
placement:
  gpus: ["0000:00:02.0"]
