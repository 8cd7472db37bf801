"""NF4, the "normal float" of QLoRA (Dettmers et al., 2023), as bitsandbytes stores it.

    +-------------------------------+------------------------+
    | 4-bit codes, the first of a   | a float32 for each     |    4.5 bits a value
    | byte in its HIGH half         | block of 64            |
    +-------------------------------+------------------------+

    value = max|block| * table[code]

The levels are quantiles of a bell curve, so that such weights use each about equally often. There
are eight above 0 and seven below, which leaves a level for 0 itself.
"""

from qlab import NumberFormat
from qlab.quant import CodesFirstLayout, TableGrid

_TABLE = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)

NF4 = NumberFormat(
    "nf4",
    TableGrid(_TABLE),
    block=(1, 64),
    layout=CodesFirstLayout(bit_order="big"),
    summary="a table of 16 quantiles of a bell curve, in blocks of 64",
)
