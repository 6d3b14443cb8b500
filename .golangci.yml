version: "2"
run:
  tests: true
linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    misspell:
      ignore-rules:
        - ect # ECN-capable transport
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
