"""The running process: its device and precision, its signals, its progress bars and its watchdog."""
