"""Label cleaners beside NICE, which is in stages/nice.py. CLEANING.METHOD chooses one."""
