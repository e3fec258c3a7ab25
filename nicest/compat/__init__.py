"""What opens the files of Scene-Graph-Benchmark ("the reference"), of its forks, and of our earlier releases."""
