"""python -m lab.speed contenders [HEAT ...] | grid | dtypes | no-change | planner | fleet-size [HOSTS ...]
| prediction [fitting | mixture | arrivals] | published | engines | image
"""

import sys

from lab.speed import contenders, dtypes, engines, fleet_size, grid, image, no_change, planner, prediction

match sys.argv[1:]:
    case ["contenders", *heats]:
        contenders.main(heats)
    case ["grid"]:
        grid.main()
    case ["dtypes"]:
        dtypes.main()
    case ["no-change"]:
        no_change.main()
    case ["planner"]:
        planner.main()
    case ["fleet-size", *sizes]:
        fleet_size.main(list(map(int, sizes)) or [50, 500])
    case ["prediction", "arrivals"]:
        prediction.against_random_arrivals()
    case ["prediction", *cases]:
        prediction.against_the_engine(cases)
    case ["published"]:
        prediction.against_published_results()
    case ["engines"]:
        engines.main()
    case ["image"]:
        image.main()
    case _:
        sys.exit(__doc__)
