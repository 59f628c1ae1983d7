"""A sweep's cost for each trial, from sweeps of 4 and 44 trials that do next to nothing: python benchmarks/trials.py"""

from pathlib import Path

from common import empty_home, noise_pictures, timed

seconds = []
for trials in (4, 44):
    with empty_home() as home:
        words = [f"data.path={noise_pictures(Path(home) / 'noise', 20, 15)}", "backbone=tiny-resnet"]
        words += [
            "method=icl-plus",
            "method.random_features=0",
            "system2=none",
            "space.method.shrinkage.log=[0.01,1]",
            f"sweep.trials={trials}",
        ]
        seconds.append(timed("sweep", *words)[0])
print(f"{seconds[0]:.0f} s and {seconds[1]:.0f} s: {(seconds[1] - seconds[0]) / 40:.2f} s a trial, its work included")
