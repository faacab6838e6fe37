import subprocess
import sys

_PROGRAM = """
import random
from itertools import pairwise
from streamapp.core import heap

def texts():
    return [f"PAY-{number:08}" for number in range(20_000)]

def share_of_neighbours(made):
    return sum(abs(id(one) - id(other)) <= 256 for one, other in pairwise(made)) / len(made)

made = texts()
survivors = made[::50]
for records in (100_000, 100_000):
    random.Random(1).shuffle(made)
    del made
    heap.make_room(records)
    print(share_of_neighbours(made := texts()))
"""


def test_after_many_records_new_objects_lie_side_by_side_again():
    """In a process of its own, since other tests leave more free memory than a worker has."""
    printed = subprocess.run([sys.executable, "-c", _PROGRAM], capture_output=True, check=True).stdout
    before, after = map(float, printed.split())
    assert before < 0.2 and after > 0.9
