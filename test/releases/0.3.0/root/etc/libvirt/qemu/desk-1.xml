<domain type="kvm">
  <name>desk-1</name>
  <uuid>0cddc924-8ef5-4a5f-be9a-e3a5046411a5</uuid>
  <devices>

  <hostdev mode="subsystem" type="mdev" managed="no" model="vfio-pci">
  <source>
    <address uuid="c94c5f64-74ee-473d-b380-0397c2e35088"/>
  </source>
</hostdev></devices>
<metadata><vgpuctl:devices xmlns:vgpuctl="urn:vgpuctl:libvirt:1"><vgpuctl:device uuid="c94c5f64-74ee-473d-b380-0397c2e35088" profile="desktop"/></vgpuctl:devices></metadata></domain>