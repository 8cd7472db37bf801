"""qlab's audit rules, one per kind of finding."""

from qlab import AuditRule, hookimpl
from qlab_audits.accumulator_overflow import accumulator_overflow
from qlab_audits.bias_saturation import bias_saturation
from qlab_audits.bias_scale import bias_scale
from qlab_audits.crushed_input import crushed_input
from qlab_audits.dead_channel import dead_channel
from qlab_audits.extreme_multiplier import extreme_multiplier
from qlab_audits.float_island import float_island
from qlab_audits.invalid_parameters import invalid_parameters
from qlab_audits.needless_requantize import needless_requantize
from qlab_audits.number_formats import outlier_blocks, short_blocks
from qlab_audits.pair_saturation import pair_saturation
from qlab_audits.planned_float import planned_float
from qlab_audits.trivial_activation import trivial_activation
from qlab_audits.uneven_channels import uneven_channels
from qlab_audits.wasted_codes import wasted_codes


@hookimpl
def qlab_audits() -> list[AuditRule]:
    """Return the rules. Findings of one severity are listed in this order, so causes lead."""
    return [
        invalid_parameters,
        bias_saturation,
        bias_scale,
        accumulator_overflow,
        pair_saturation,
        crushed_input,
        dead_channel,
        uneven_channels,
        outlier_blocks,
        short_blocks,
        extreme_multiplier,
        wasted_codes,
        float_island,
        planned_float,
        needless_requantize,
        trivial_activation,
    ]
