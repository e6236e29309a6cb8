<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x00000003" complete_cpuset="0x00000003" nodeset="0x00000003" complete_nodeset="0x00000003" allowed_cpuset="0x00000003" allowed_nodeset="0x00000003">
    <object type="Package" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001">
      <object type="NUMANode" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" local_memory="1073741824"/>
      <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001"/>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[c0-d0]">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[c1-c1]" pci_busid="0000:c0:00.0" pci_type="0604 [0000:0000] [0000:0000] 00">
          <object type="PCIDev" pci_busid="0000:c1:00.0" pci_type="0200 [0000:0000] [0000:0000] 00">
            <object type="OSDev" name="near1" osdev_type="2"/>
            <object type="OSDev" name="mlx5_1" osdev_type="3"/>
          </object>
        </object>
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[cd-d0]" pci_busid="0000:c0:01.0" pci_type="0604 [0000:0000] [0000:0000] 00">
          <object type="Bridge" bridge_type="1-1" depth="2" bridge_pci="0000:[ce-d0]" pci_busid="0000:cd:00.0" pci_type="0604 [0000:0000] [0000:0000] 00">
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[cf-cf]" pci_busid="0000:ce:00.0" pci_type="0604 [0000:0000] [0000:0000] 00">
              <object type="PCIDev" pci_busid="0000:cf:00.0" pci_type="0200 [0000:0000] [0000:0000] 00">
                <object type="OSDev" name="near0" osdev_type="2"/>
                <object type="OSDev" name="mlx5_0" osdev_type="3"/>
              </object>
            </object>
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[d0-d0]" pci_busid="0000:ce:01.0" pci_type="0604 [0000:0000] [0000:0000] 00">
              <object type="PCIDev" pci_busid="0000:d0:00.0" pci_type="0302 [0000:0000] [0000:0000] 00"/>
            </object>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000002" complete_nodeset="0x00000002">
      <object type="NUMANode" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000002" complete_nodeset="0x00000002" local_memory="1073741824"/>
      <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[d1-d3]">
        <object type="PCIDev" pci_busid="0000:d1:00.0" pci_type="0302 [0000:0000] [0000:0000] 00"/>
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[d2-d2]" pci_busid="0000:d1:01.0" pci_type="0604 [0000:0000] [0000:0000] 00">
          <object type="PCIDev" pci_busid="0000:d2:00.0" pci_type="0200 [0000:0000] [0000:0000] 00">
            <object type="OSDev" name="near2" osdev_type="2"/>
            <object type="OSDev" name="mlx5_2" osdev_type="3"/>
          </object>
        </object>
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[d3-d3]" pci_busid="0000:d1:02.0" pci_type="0604 [0000:0000] [0000:0000] 00">
          <object type="PCIDev" pci_busid="0000:d3:00.0" pci_type="0200 [0000:0000] [0000:0000] 00">
            <object type="OSDev" name="near3" osdev_type="2"/>
            <object type="OSDev" name="mlx5_3" osdev_type="3"/>
          </object>
        </object>
      </object>
    </object>
  </object>
</topology>
