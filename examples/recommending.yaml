# See docs/guides/recommending.md.
name: recommending
pipelines:
  shop:
    kind: recommender
    topic: clicks
    user: user || visitor             # an event that has both joins them
    item: product
    action: event
    weights: {view: 1, purchase: 8}   # other actions are skipped
    hide_after: [purchase]            # a product that was only viewed may be offered again
    catalogue:
      - {topic: products, item: id, categories: [department], features: [price]}
      - {topic: stock, item: id, available: in_stock}
