"""expressions.rb in CuPy, on plain device memory: python3 expressions.py FOLDER

FOLDER gets measured.json.
"""
import json
import os
import sys
import time

import cupy


def expressions(size, rounds):
    a = cupy.arange(size, dtype=cupy.float32) / float(size)
    b = 1.0 - a
    c = a + 2.0
    total = cupy.zeros(size, dtype=cupy.float32)
    for _ in range(rounds):
        y = (a * b) + c
        total = total + (y - a) * (y + b) / c
    return float(total.sum())


pool = cupy.get_default_memory_pool()
pool.set_limit(size=int(os.environ["BENCH_LIMIT_BYTES"]))
size = int(os.environ["BYTES"]) // 4

# CuPy compiles each kernel when it is first used. That is not timed, but the pool starts empty.
expressions(size, 1)
pool.free_all_blocks()

start = time.perf_counter()
result = expressions(size, int(os.environ["ROUNDS"]))
seconds = time.perf_counter() - start

print(f"result : {result}")
with open(os.path.join(sys.argv[1], "measured.json"), "w") as file:
    json.dump({"seconds": seconds, "peak_bytes": pool.total_bytes(), "cupy": cupy.__version__}, file)
