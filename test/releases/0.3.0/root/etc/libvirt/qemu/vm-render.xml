<domain type="kvm">
  <name>vm-render</name>
  <uuid>3ba4b0d5-e5cf-41ee-b842-6f1f8a80f1de</uuid>
  <devices>

  <hostdev mode="subsystem" type="mdev" managed="no" model="vfio-pci">
  <source>
    <address uuid="9da8a665-72db-4370-aafc-d7407fb32347"/>
  </source>
</hostdev></devices>
<metadata><vgpuctl:devices xmlns:vgpuctl="urn:vgpuctl:libvirt:1"><vgpuctl:device uuid="9da8a665-72db-4370-aafc-d7407fb32347" profile="render"/></vgpuctl:devices></metadata></domain>