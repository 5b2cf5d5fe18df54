"""Charts as a small SVG picture, which needs no script."""

import html
import math
from collections.abc import Callable, Sequence

from labtrials.core.thinning import thin
from labtrials.core.trials import TrialRecord
from labtrials.core.units import format_duration, format_size
from labtrials.ui.charts.curves import CurveChart
from labtrials.ui.charts.scores import Dot, ScoreChart

Point = tuple[float, float]

_MOST_POINTS, _MOST_DOTS, _DIVERGED = 40, 300, 50
_WIDTH, _HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 400, 190, 58, 24, 52, 24
# These are readable on both light and dark pages.
_INK, _BEST, _BAD = "#848b94", "#e07b00", "#c62f35"
_FAINT, _BOLD = f'stroke="{_INK}" opacity=".45"', f'stroke="{_BEST}" stroke-width="2.5"'
_DASHED = f'stroke="{_BAD}" stroke-dasharray="4"'


def plain_text(content: object) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in str(content)[:600])
    return html.escape(printable)


def _label(x: float, y: float, content: str, anchor: str = "start", colour: str = _INK) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{plain_text(content)}</text>'


def _write_number(value: float) -> str:
    return f"{value:.0f}" if value % 1 == 0 and abs(value) < 1e7 else f"{value:.3g}"


def _drawable(points: Sequence[Point]) -> list[Point]:
    """Larger values would overflow when they are scaled."""
    return [(x, y) for x, y in points if abs(x) < 1e150 and abs(y) < 1e150]


class _Panel:
    """Axes that fit the given points."""

    def __init__(self, points: Sequence[Point], may_be_log: bool = True) -> None:
        xs, ys = zip(*_drawable(points) or [(0.0, 0.0)], strict=True)
        self.left, self.right, self.low, self.high = min(xs), max(xs), min(ys), max(ys)
        self.is_log = may_be_log and self.low > 0 and self.high / self.low > 50

    def place(self, x: float, y: float) -> Point:
        low, value, high = (math.log(level) if self.is_log else level for level in (self.low, y, self.high))
        across, up = (x - self.left) / (self.right - self.left or 1), (value - low) / (high - low or 1)
        return _LEFT + across * (_WIDTH - _LEFT - _RIGHT), _HEIGHT - _BOTTOM - up * (_HEIGHT - _TOP - _BOTTOM)

    def path(self, strokes: Sequence[Sequence[Point]], style: str) -> str:
        """Each stroke ends in a step of no length, so that one of a single point shows as a dot."""
        placed = ([self.place(*point) for point in _drawable(stroke)] for stroke in strokes)
        moves = ["M" + " ".join(f"{x:.0f},{y:.1f}" for x, y in points) + "h0" for points in placed if points]
        return f'<path d="{"".join(moves)}" fill="none" stroke-linecap="round" {style}/>' if moves else ""

    def axes(self, title: str, write_x: Callable[[float], str], write_y: Callable[[float], str]) -> str:
        parts = [_label(_LEFT, 12, f"{title} (log scale)" if self.is_log else title)]
        middle = math.sqrt(self.low) * math.sqrt(self.high) if self.is_log else (self.low + self.high) / 2
        for level in (self.low, middle, self.high):
            y = self.place(self.left, level)[1]
            parts.append(f'<path d="M{_LEFT} {y:.0f}H{_WIDTH - _RIGHT}" stroke="{_INK}" opacity=".2"/>')
            parts.append(_label(_LEFT - 6, y + 4, write_y(level), "end"))
        for x in {self.left, self.right}:
            parts.append(_label(self.place(x, self.low)[0], _HEIGHT - 8, write_x(x), "middle"))
        return "".join(parts)


def _ceiling(curves: Sequence[Sequence[float]]) -> float | None:
    """Where to cut off the curves that have diverged, which would flatten the others."""
    peaks = sorted(map(max, curves))
    limit = _DIVERGED * abs(peaks[(len(peaks) - 1) // 2]) if peaks else 0
    return max(peak for peak in peaks if peak <= limit) if limit and peaks[-1] > limit else None


def curve_panel(chart: CurveChart, lead: TrialRecord | None, label: str) -> str:
    """The curve of `lead` stands out, with the label at its end."""
    lines = {
        trial: _drawable([(curve.steps[at], curve.values[at]) for at in thin(curve.values, _MOST_POINTS)])
        for trial, curve in chart.curves.items()
    }
    is_memory = chart.y.unit == "MB"
    if not is_memory and (ceiling := _ceiling([[y for _, y in line] for line in lines.values() if line])):
        lines = {trial: [(x, min(y, ceiling)) for x, y in line] for trial, line in lines.items()}
    panel = _Panel([point for line in lines.values() for point in line], may_be_log=not is_memory)
    if is_memory:
        panel.left = 0.0
        parts = [panel.axes(chart.y.title, format_duration, format_size)]
    else:
        parts = [panel.axes(chart.y.title, _write_number, "{:.3g}".format)]
    leading = lines.pop(lead, []) if lead else []
    parts += [panel.path([line], _FAINT if len(line) > 1 else f'{_FAINT} stroke-width="5"') for line in lines.values()]
    if leading:
        x, y = panel.place(*leading[-1])
        parts += [panel.path([leading], _BOLD), _label(x + 5, y + 4, label, colour=_BEST)]
    return "".join(parts)


def _points(dots: Sequence[Dot]) -> list[Point]:
    return [(dot.x, dot.y) for dot in dots]


def score_panel(chart: ScoreChart, best: TrialRecord | None) -> str:
    """Of a long sweep it has an even sample of the dots, to keep the notebook small."""
    every = math.ceil(len(chart.dots + chart.breaking) / _MOST_DOTS) or 1
    dots, breaking = _points(chart.dots[::every]), _points(chart.breaking[::every])
    starred = _points([dot for dot in chart.dots if dot.trial is best])
    steps: list[Point] = []
    for dot in chart.line:
        steps += [(dot.x, steps[-1][1]), (dot.x, dot.y)] if steps else [(dot.x, dot.y)]
    if steps:
        steps.append((chart.dots[-1].x, steps[-1][1]))

    panel = _Panel(dots + breaking + starred + steps)
    parts = [panel.axes(chart.title, lambda x: f"{_write_number(x)} {chart.x.unit}".strip(), "{:.3g}".format)]
    for axis, value, _ in chart.limits:
        if axis == "x" and panel.left <= value <= panel.right:
            parts.append(panel.path([[(value, panel.low), (value, panel.high)]], _DASHED))
        elif axis == "y" and panel.low <= value <= panel.high:
            parts.append(panel.path([[(panel.left, value), (panel.right, value)]], _DASHED))
    parts.append(panel.path([[point] for point in dots], f'{_FAINT} stroke-width="5"'))
    parts.append(panel.path([[point] for point in breaking], f'stroke="{_BAD}" stroke-width="4"'))
    parts.append(panel.path([steps], _BOLD))
    for point in _drawable(starred):
        x, y = panel.place(*point)
        parts.append(f'<g font-size="18">{_label(x, y + 6, "★", "middle", _BEST)}</g>')
        parts.append(_label(x + 9, y - 4, "best", colour=_BEST))
    return "".join(parts)


def side_by_side(panels: Sequence[str]) -> str:
    groups = "".join(f'<g transform="translate({index * _WIDTH})">{panel}</g>' for index, panel in enumerate(panels))
    size = f'width="{_WIDTH * len(panels)}" height="{_HEIGHT}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">{groups}</svg>'
