"""The server of `wsi-engine view`, and its page."""
