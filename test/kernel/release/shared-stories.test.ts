import { takingTurns } from "../../support/proxmox";
import { scenarios, T4_A } from "../../support/scenarios";
import { L40S, schemeStories } from "../../support/scheme-stories";
import { vmStories } from "../../support/vm-stories";
import { freshLab, installedLab, labWithSchemes } from "../lab-rig";
import { proxmoxNode } from "../proxmox-node";

// npm test runs these on the simulator. Here they show that it behaves as the kernel and libvirt do.

scenarios(freshLab);
vmStories(installedLab);
schemeStories(labWithSchemes);
takingTurns(proxmoxNode, [
  ["T4-8Q", T4_A],
  ["L40S-24Q", L40S],
]);
