# The configuration of the image. docs/reference/configuration.md lists every key.
listen: 0.0.0.0:8480
temporal_ui_url: http://127.0.0.1:8233
proxy: {http: "0.0.0.0:8124", native: "0.0.0.0:9001"}
