version: 1
grace: 0s
listen: 9405
gpus:
  - { match: A10, vfs: all, scheduler: equal }
  - { match: L40S, vfs: 8, mixedSizes: true }
  - { match: RTX 4090, passthrough: true }
  - { match: "0000:3b:00.0", memory: 8GiB }
teams:
  - { name: vision, users: ["@root"], vms: [vm-*], memory: 64GiB, memoryPerUser: 24GiB }
