# Firewall appliances as the next hop of all traffic that leaves the network `inside`. Their second interface is in
# the subnet of that name, and they have `canIpForward` and the tag `appliance`.
name: appliance
subnet: inside
ports: [all]
backends:
  groups: [us-central1/appliances]
healthCheck: {port: 22}
sessionAffinity: ClientIPNoDestination
sourceRanges: [10.0.0.0/8]
targetTags: [appliance]
routes:
  - {to: 0.0.0.0/0, priority: 900}
