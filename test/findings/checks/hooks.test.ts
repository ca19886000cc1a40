import { expect, test } from "vitest";
import { installed } from "../../support/libvirt";

test("only a file that would be run is to be made executable", async () => {
  const host = await installed();
  for (const name of [".keep", "mail.disabled", "mail~", "mail"]) await host.write(`/etc/vgpuctl/hooks.d/${name}`, "");
  expect((await host.json("status")).findings).toMatchObject([{ subject: "/etc/vgpuctl/hooks.d/mail" }]);
});
