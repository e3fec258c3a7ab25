"""The scene graph framework: data, features, relation models, training and evaluation."""
