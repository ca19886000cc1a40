<domain type="kvm">
  <name>vm-whole</name>
  <uuid>2ddfb0f9-fb7c-4db1-8426-4166f8b438d9</uuid>
  <devices>

  <hostdev mode="subsystem" type="pci" managed="no">
  <source>
    <address domain="0x0000" bus="0x40" slot="0x00" function="0x0"/>
  </source>
</hostdev><hostdev mode="subsystem" type="pci" managed="no">
  <source>
    <address domain="0x0000" bus="0x40" slot="0x00" function="0x1"/>
  </source>
</hostdev></devices>
<metadata><vgpuctl:devices xmlns:vgpuctl="urn:vgpuctl:libvirt:1"><vgpuctl:device uuid="76d7ba6f-eca8-4c27-92b6-ec101a22f910" profile="whole" addresses="0000:40:00.0 0000:40:00.1"/></vgpuctl:devices></metadata></domain>