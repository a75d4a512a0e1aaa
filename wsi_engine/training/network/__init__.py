"""Training the whole network. Only this package needs torch, from the `train` extra."""
