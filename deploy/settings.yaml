# The cluster's defaults: keys of a load balancer file, for what a Service does not set. For example:
#
# sourceRanges: [10.0.0.0/8]
