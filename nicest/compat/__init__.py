"""All that knows Scene-Graph-Benchmark ("the reference"): its spare settings, data set names and checkpoints."""
