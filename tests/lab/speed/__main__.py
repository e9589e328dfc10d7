"""python -m lab.speed contenders [grid] | dtypes | no-change | planner"""

import sys

from lab.speed import contenders, dtypes, no_change, planner

match sys.argv[1:]:
    case ["contenders", *more] if more in ([], ["grid"]):
        contenders.main(with_grid=bool(more))
    case ["dtypes"]:
        dtypes.main()
    case ["no-change"]:
        no_change.main()
    case ["planner"]:
        planner.main()
    case _:
        sys.exit(__doc__)
