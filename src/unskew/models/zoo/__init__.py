"""The papers' architectures. Each is a function of (input_shape, num_classes), like a user's."""
