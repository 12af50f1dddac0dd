# See docs/walkthroughs/recommending.md.
name: recommending
pipelines:
  shop:
    kind: recommender
    topic: clicks
    user: user
    item: product
    action: event
    weights: {view: 1, purchase: 8}
    hide_after: [purchase]
    catalogue: {topic: products, item: id, categories: [department], available: in_stock}
