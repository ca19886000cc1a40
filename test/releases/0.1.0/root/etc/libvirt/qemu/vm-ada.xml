<domain type="kvm">
  <name>vm-ada</name>
  <uuid>be15b5b9-c3e4-4b3e-a5b5-fe7eee3b705e</uuid>
  <devices><hostdev mode="subsystem" type="pci" managed="no">
  <source>
    <address domain="0x0000" bus="0x3f" slot="0x00" function="0x4"/>
  </source>
</hostdev></devices>
<metadata><vgpuctl:devices xmlns:vgpuctl="urn:vgpuctl:libvirt:1"><vgpuctl:device uuid="741d1cf9-bf69-45f7-98b7-197baeedc1af" profile="ada" addresses="0000:3f:00.4"/></vgpuctl:devices></metadata></domain>