"""Taking in other people's networks. Only their conversion to ONNX needs torch."""
