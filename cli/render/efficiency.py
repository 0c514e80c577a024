"""Prints where all of a GPU's time went, and how well its operators and collectives use the hardware."""

from ...analysis.trace.wording import share, time
from ...core import display
from ...core.report import PARTS, Collective, Device, OperatorRate, Report
from .terminal import paragraph, print_table, say, shorten

LEAST_SHOWN = 0.005


def print_account(report: Report, gpu: Device) -> None:
    """Print the parts of a step, or of the time judged where no steps are marked, largest first."""
    parts = gpu.step_account_us or gpu.account_us
    if not (whole := sum(parts.values())):
        return
    largest_first = sorted(parts.items(), key=lambda part: -part[1])
    listed = [
        f"{PARTS.get(part, part)} {share(us, whole)}"
        for part, us in largest_first
        if us >= LEAST_SHOWN * whole
    ]
    place = f" on {shorten(name, 32)}" if (name := report.place(gpu.trace, gpu.device)) else ""
    paragraph(f"{'A step' if gpu.step_account_us else 'The time'}{place}: {', '.join(listed)}.")


def print_rates(rates: list[OperatorRate]) -> None:
    """Print operators' arithmetic and memory rates, each with its share of the GPU's peak."""
    if not rates:
        return
    rows = [
        [
            shorten(rate.name.removeprefix("aten::").removeprefix("_scaled_dot_product_"), 28),
            shorten(rate.shape, 36),
            rate.precision or display.DASH,
            time(rate.total_us),
            display.number(rate.tflop_s),
            display.percent(rate.compute_share),
            display.number(rate.gb_s, 0),
            display.percent(rate.bandwidth_share),
        ]
        for rate in rates
    ]
    say()
    print_table(["Operator", "Shape", "Type", ">Total", ">TFLOP/s", ">Of peak", ">GB/s", ">Of peak"], rows)


def print_collectives(collectives: list[Collective]) -> None:
    """Print collectives by kind, size and group, with their bus bandwidth."""
    if not collectives:
        return
    rows = [
        [
            one.kind,
            display.size(one.bytes),
            shorten(one.group or display.DASH, 24),
            display.number(one.group_size, 0),
            f"{one.count:,}",
            time(one.total_us),
            time(one.exposed_us),
            display.number(one.bus_gb_s),
            display.number(one.best_bus_gb_s),
        ]
        for one in collectives
    ]
    say()
    print_table(
        ["Collective", ">Size", "Group", ">Ranks", ">Runs", ">Total", ">Exposed", ">Bus GB/s", ">Best"], rows
    )
