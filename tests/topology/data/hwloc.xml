<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
 <object type="Machine" nodeset="0x00000002,0x00000001" gp_index="1">
  <object type="Package" nodeset="0x00000001" gp_index="2">
   <object type="Core" gp_index="3"/>
   <object type="PCIDev" gp_index="10" pci_busid="0000:01:00.0" pci_type="0300 [1a03:2000] [0000:0000] 00"/>
   <object type="PCIDev" gp_index="11" pci_busid="0000:02:00.0" pci_type="0302 [10de:2330] [0000:0000] a1">
    <object type="OSDev" gp_index="20" name="cuda0"/>
    <object type="OSDev" gp_index="21" name="opencl0d0"/>
    <object type="OSDev" gp_index="22" name="nvml2"/>
   </object>
   <object type="PCIDev" gp_index="12" pci_busid="0000:03:00.0" pci_type="0302 [10de:2330] [0000:0000] a1">
    <object type="OSDev" gp_index="23" name="nvml1"/>
   </object>
  </object>
  <object type="Package" nodeset="0x00000002,0x00000000" gp_index="4">
   <object type="Core" gp_index="5"/>
   <object type="PCIDev" gp_index="13" pci_busid="0000:8A:00.0" pci_type="0302 [10de:2330] [0000:0000] a1">
    <object type="OSDev" gp_index="24" name="nvml0">
     <info name="GPUModel" value="NVIDIA H100 &lt;PCIe&gt;"/>
     <info name="NVIDIAUUID" value="GPU-00112233-4455-6677-8899-aabbccddeeff"/>
    </object>
   </object>
  </object>
 </object>
 <distances2hetero nbobjs="4" kind="25" name="NVLinkBandwidth">
  <indexes>OSDev:22 OSDev:23 </indexes>
  <indexes>OSDev:24 Package:4 </indexes>
  <u64values>1000000 300000 0 0 300000 1000000 </u64values>
  <u64values>0 0 0 0 1000000 50000 0 0 50000 1000000 </u64values>
 </distances2hetero>
</topology>
