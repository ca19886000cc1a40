// The whole software of a guest in the lab: it sleeps until its power button is pressed, and then powers off.
// The addresses are those of QEMU's `virt` machine.
  ldr x0, =0x08000000 // The interrupt controller's distributor
  mov w1, #1
  str w1, [x0] // is on,
  mov w2, #1 << 7
  str w2, [x0, #0x104] // and passes on interrupt 39, the GPIO controller's.

  ldr x0, =0x08010000 // The interrupt controller's CPU interface
  str w1, [x0] // is on,
  mov w2, #0xff
  str w2, [x0, #4] // for every priority.

  ldr x0, =0x09030000 // The GPIO controller interrupts
  mov w2, #1 << 3
  str w2, [x0, #0x40c] // on a rising edge
  str w2, [x0, #0x410] // of pin 3, the power button.

sleep:
  wfi
  ldr w2, [x0, #0x418]
  cbz w2, sleep

  ldr x0, =0x84000008 // PSCI's SYSTEM_OFF
  hvc #0
