sources:
  - name: raw
    schema: lake
    tables:
      - {name: orders, identifier: shop_orders}
      - {name: customers, config: {tags: [pii]}}
      - {name: clicks}
