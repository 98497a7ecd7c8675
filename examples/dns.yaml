# DNS over TCP and UDP, on IPv4 and IPv6. An IPv6 address takes only one forwarding rule, so that is for all protocols.
name: dns
ipFamilies: [IPv4, IPv6]
ports: [53, 53/udp]
allProtocols: true
backends:
  instances: [us-central1-a/vm-1, us-central1-b/vm-2]
sourceRanges: [10.0.0.0/8, "fd20::/20"]
