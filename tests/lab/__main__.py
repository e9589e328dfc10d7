"""python -m lab up BENCH | down BENCH | clean"""

import sys

from lab.benches import BENCHES

match sys.argv[1:]:
    case ["up", name]:
        BENCHES[name].up()
    case ["down", name]:
        BENCHES[name].down()
    case ["clean"]:
        for bench in BENCHES.values():
            bench.down()
    case _:
        sys.exit(__doc__)
