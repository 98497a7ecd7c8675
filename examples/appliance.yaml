# Firewall appliances as a route's next hop. Their second interface is in the subnet `inside`.
#
# Routed packets are not addressed to the load balancer's IP, so they need a firewall rule of your own. Then:
#   gcloud compute routes create egress --network inside --destination-range 0.0.0.0/0 \
#     --next-hop-ilb appliance --next-hop-ilb-region us-central1
name: appliance
subnet: inside
sharedAddress: false # A route to a shared address drops its traffic.
ports: [all]
backends:
  groups: [us-central1/appliances]
healthCheck: {port: 22}
sessionAffinity: ClientIPNoDestination
globalAccess: true
sourceRanges: [10.0.0.0/8]
