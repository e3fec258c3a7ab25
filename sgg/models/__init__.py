"""The trained half of a model: region encoders, contexts and predicate heads."""
