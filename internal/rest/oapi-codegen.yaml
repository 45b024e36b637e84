package: rest
output: rest.gen.go
generate:
  models: true
  client: true
  chi-server: true
  strict-server: true
compatibility:
  always-prefix-enum-values: true
output-options:
  name-normalizer: ToCamelCaseWithInitialisms
  client-type-name: RawClient
  prefer-skip-optional-pointer: true
  prefer-skip-optional-pointer-with-omitzero: true
  skip-response-body-getters: true
additional-imports:
  - package: github.com/tablelock/tablelock/lockengine
  - package: github.com/tablelock/tablelock/internal/model/access
  - package: github.com/tablelock/tablelock/internal/model/change
  - package: github.com/tablelock/tablelock/internal/model/event
  - package: github.com/tablelock/tablelock/internal/model/history
  - package: github.com/tablelock/tablelock/internal/model/job
