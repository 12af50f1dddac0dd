apiVersion: v1
kind: Service
metadata:
  name: streamd
spec:
  ports:
    - {name: http, port: 8700, targetPort: http}
