"""What a cached result depends on: its data, its settings, its code and the results that it is made from."""
