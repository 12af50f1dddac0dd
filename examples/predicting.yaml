# See docs/guides/predicting.md.
name: predicting
pipelines:
  eta:
    kind: regression
    topic: deliveries
    features: [distance_km, items]
    categories: [weather]
    target: minutes
    keep: [order]
    results: true
