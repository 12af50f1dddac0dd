# Alerts only show on Alertmanager's own page. To be told of them, give the receiver a slack_configs or the like.
route:
  receiver: nobody
  group_by: [alertname, pipeline]
  group_wait: 0s # or an incident that is over within 30 s would reach no receiver
receivers:
  - name: nobody
