<domain type="kvm">
  <name>vm-whole</name>
  <uuid>b96eab55-97f8-4831-8058-53c659c1bee7</uuid>
  <devices><hostdev mode="subsystem" type="pci" managed="no">
  <source>
    <address domain="0x0000" bus="0x40" slot="0x00" function="0x0"/>
  </source>
</hostdev><hostdev mode="subsystem" type="pci" managed="no">
  <source>
    <address domain="0x0000" bus="0x40" slot="0x00" function="0x1"/>
  </source>
</hostdev></devices>
<metadata><vgpuctl:devices xmlns:vgpuctl="urn:vgpuctl:libvirt:1"><vgpuctl:device uuid="32af3178-f18a-489b-9d2e-a4bbf16524e3" profile="whole" addresses="0000:40:00.0 0000:40:00.1"/></vgpuctl:devices></metadata></domain>