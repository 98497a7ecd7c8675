apiVersion: v1
kind: Service
metadata:
  name: cart
spec:
  type: LoadBalancer
  loadBalancerClass: lbaddr/internal
  selector:
    app: cart
  ports:
    - port: 80
      targetPort: 8080
