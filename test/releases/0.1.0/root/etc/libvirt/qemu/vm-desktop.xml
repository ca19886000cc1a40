<domain type="kvm">
  <name>vm-desktop</name>
  <uuid>aa2102de-5f6e-42e8-9e2e-68f8acdd2648</uuid>
  <devices><hostdev mode="subsystem" type="mdev" managed="no" model="vfio-pci">
  <source>
    <address uuid="cd190444-5d32-4961-b3ee-2ee493c7aef8"/>
  </source>
</hostdev></devices>
<metadata><vgpuctl:devices xmlns:vgpuctl="urn:vgpuctl:libvirt:1"><vgpuctl:device uuid="cd190444-5d32-4961-b3ee-2ee493c7aef8" profile="desktop"/></vgpuctl:devices></metadata></domain>