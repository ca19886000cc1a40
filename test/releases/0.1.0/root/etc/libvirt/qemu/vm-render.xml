<domain type="kvm">
  <name>vm-render</name>
  <uuid>a0359888-bdd8-43a9-80ca-f6ef3a63f385</uuid>
  <devices><hostdev mode="subsystem" type="mdev" managed="no" model="vfio-pci">
  <source>
    <address uuid="1cf55c71-ee98-4122-b675-5e11238f6b02"/>
  </source>
</hostdev></devices>
<metadata><vgpuctl:devices xmlns:vgpuctl="urn:vgpuctl:libvirt:1"><vgpuctl:device uuid="1cf55c71-ee98-4122-b675-5e11238f6b02" profile="render"/></vgpuctl:devices></metadata></domain>