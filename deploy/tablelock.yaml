# The configuration of the image. docs/reference/configuration.md lists every key.
listen: 0.0.0.0:8480
temporal_ui_url: http://127.0.0.1:8233
