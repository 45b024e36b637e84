name: shop
profile: shop
models:
  shop:
    staging: {+materialized: view, +tags: [staging]}
    marts: {+materialized: table}
