"""Ten times the images, classes or tasks, from an empty home: python benchmarks/scaling.py"""

from pathlib import Path

from common import empty_home, noise_pictures, timed

for classes, each, tasks in [(20, 50, 2), (20, 500, 2), (200, 50, 2), (20, 50, 20)]:
    with empty_home() as home:
        words = [f"data.path={noise_pictures(Path(home) / 'noise', classes, each)}", f"stream.tasks={tasks}"]
        words += ["backbone=tiny-resnet", "backbone.size=16", "system2=none"]
        seconds, result, memory, _ = timed("run", *words, "--local", "--json")
        work = sum(result["seconds"].values())
        print(f"{classes=} {each=} {tasks=}: {seconds:.1f} s ({work:.1f} s of work), {max(memory):.2f} GB")
