# The cluster's defaults: keys of a load balancer file, for what a Service does not set.

# An edit of a Service's ports does not cut those that stay.
forwarding: additive
