<system version="1">
 <cpu numaid="1">
  <pci busid="0000:10:00.0" class="0x060400">
   <pci busid="0000:11:00.0" class="0x030200" vendor="0x10de">
    <gpu dev="1" sm="90" rank="1">
     <nvlink target="0000:c0:00.0" count="10" tclass="0x068000"/>
     <nvlink target="0000:c1:00.0" count="8" tclass="0x068000"/>
    </gpu>
   </pci>
   <pci busid="0000:12:00.0" class="0x020700"><nic/></pci>
  </pci>
  <pci busid="0000:20:00.0" class="0x030200" vendor="0x10de">
   <gpu dev="0" sm="90" rank="0">
    <nvlink target="fffffff:ff:ff.0" count="18"/>
   </gpu>
  </pci>
 </cpu>
</system>
