# Virtual desktops. A pool: the devices always exist, so a VM that has one is sure to start.
name: desktop
# An id, a full name or its last word. A list is in order of preference: A10s are used once the T4s are full.
type: [T4-2Q, A10-2Q]
count: 4
# pack, the default policy, fills one card before it starts on the next, which keeps whole cards free for other sizes.
