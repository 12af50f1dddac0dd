kafka:
  bootstrap_servers: kafka:9092
http:
  listen: 0.0.0.0:8700
  token: ${STREAMD_TOKEN}
  advertise: http://${POD_IP}:8700 # a pod's host name does not resolve from other pods
pipelines:
  hosts:
    kind: anomaly
    topic: metrics
    key: host
    features: [cpu, mem]
