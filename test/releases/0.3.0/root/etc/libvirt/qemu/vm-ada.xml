<domain type="kvm">
  <name>vm-ada</name>
  <uuid>2906e464-7398-41d2-9dd1-fab5675b8dcd</uuid>
  <devices>

  <hostdev mode="subsystem" type="pci" managed="no">
  <source>
    <address domain="0x0000" bus="0x3f" slot="0x00" function="0x4"/>
  </source>
</hostdev></devices>
<metadata><vgpuctl:devices xmlns:vgpuctl="urn:vgpuctl:libvirt:1"><vgpuctl:device uuid="f494cb61-cf76-4746-adf9-3a7b6d51839f" profile="ada" addresses="0000:3f:00.4"/></vgpuctl:devices></metadata></domain>