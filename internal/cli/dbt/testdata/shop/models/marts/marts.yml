groups:
  - {name: finance, owner: {email: finance@example.com}}
models:
  - name: orders
    config: {access: public}
    columns:
      - {name: id, data_tests: [unique]}
  - name: revenue
    config: {group: finance}
  - name: forecast
    latest_version: 2
    versions: [{v: 1}, {v: 2}]
exposures:
  - {name: board_report, type: dashboard, owner: {email: finance@example.com}, depends_on: ["ref('revenue')"]}
