"""One result for each case, and the table, summary and files that present them."""

import json
import math
import statistics
from dataclasses import asdict, dataclass, replace

_COLUMN_WIDTHS = {
    "Case": 42,
    "riata": 8,
    "Competitor": 42,
    "Its time": 8,
    "Ratio": 7,
    "Target": 6,
    "Error": 6,
    "Its error": 9,
    "Memory": 8,
    "Its memory": 10,
    "Over roofline": 13,
    "Status": 7,
}
HEADINGS = tuple(_COLUMN_WIDTHS)
_MARKDOWN_HEADINGS = ("Case", "riata", "Competitor", "Its time", "Ratio", "Memory", "Its memory")
_SUMMARY_CASE_COUNT = 5


@dataclass
class Timing:
    """One solver on one case. ``error`` is relative to the null objective, and None without a reference."""

    solver_name: str
    seconds: float
    extra_bytes: float | None = None
    error: float | None = None
    timed_out: bool = False  # then ``seconds`` is the timeout

    @classmethod
    def from_trial(cls, trial, calibration):
        name = trial.solver_name if trial.tol is None else f"{trial.solver_name}, {trial.tol:.0e}"
        error = calibration.compute_error(trial)
        return cls(name, trial.seconds, trial.extra_bytes, error if math.isfinite(error) else None)


@dataclass
class Result:
    case_name: str
    max_error: float
    target_ratio: float | None = None
    is_in_mean: bool = True
    has_base_case: bool = False  # the competitor is riata itself, on another case
    riata: Timing | None = None
    competitor: Timing | None = None
    roofline_seconds: float | None = None
    failure: str = ""
    group: str = ""  # of the random benchmark's cases
    description: str = ""

    def is_accurate(self, timing):
        return timing.error is not None and timing.error <= self.max_error

    @property
    def ratio(self):
        """The competitor's time over riata's. There is none if riata is inaccurate, or if both time out."""
        if not (self.riata and self.competitor):
            return None
        is_valid = not self.competitor.timed_out if self.riata.timed_out else self.is_accurate(self.riata)
        return self.competitor.seconds / self.riata.seconds if is_valid else None

    @property
    def status(self):
        if self.failure:
            return self.failure
        if self.riata.timed_out:
            return "timeout"
        if not self.is_accurate(self.riata):
            return "no reference" if self.riata.error is None else "inaccurate"
        if self.competitor is None:
            return "no accurate competitor"
        if self.competitor.timed_out:
            return "competitor timeout"
        if self.target_ratio is None:
            return "ok" if self.is_accurate(self.competitor) else "competitor inaccurate"
        return "met" if self.ratio >= self.target_ratio else "missed"

    def merge_best_times(self, earlier):
        """Keeps each solver's fastest repetition, since other load on the host only adds time."""

        def select_faster(current, previous):
            return previous if current and previous and previous.seconds < current.seconds else current

        return replace(
            self,
            riata=select_faster(self.riata, earlier.riata),
            competitor=select_faster(self.competitor, earlier.competitor),
        )

    def format_ratio(self):
        if not self.ratio:
            return ""
        bound = ">" if self.competitor.timed_out else "<" if self.riata.timed_out else ""
        return bound + format_ratio(self.ratio)

    def format_fields(self):
        (time, error, memory), (its_time, its_error, its_memory) = map(
            _format_timing, (self.riata, self.competitor)
        )
        return (
            self.case_name,
            time,
            self.competitor.solver_name if self.competitor else "",
            its_time,
            self.format_ratio(),
            f"{self.target_ratio:.2g}x" if self.target_ratio else "",
            error,
            its_error,
            memory,
            its_memory,
            f"{self.riata.seconds / self.roofline_seconds:.2f}x"
            if self.riata and self.roofline_seconds
            else "",
            self.status,
        )


def format_ratio(ratio):
    return f"{ratio:.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}x"


def _format_timing(timing):
    """Returns the time, the error and the memory."""
    if timing is None:
        return "", "", ""
    units = ("s", 1), ("ms", 1e-3), ("us", 1e-6)
    unit, scale = next((pair for pair in units if timing.seconds >= pair[1] * 0.9995), units[-1])
    time = f"{timing.seconds / scale:.3g} {unit}"
    if timing.timed_out:
        return f">{time}", "", ""
    error = "" if timing.error is None else f"{timing.error:.0e}" if timing.error else "0"
    return time, error, f"{timing.extra_bytes / 1e6:.0f} MB"


def format_row(fields):
    return " ".join(
        field.ljust(width) for field, width in zip(fields, _COLUMN_WIDTHS.values(), strict=True)
    ).rstrip()


def format_markdown_table(headings, rows):
    lines = (f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
    return "\n".join(lines)


def format_markdown_results(results, headings=_MARKDOWN_HEADINGS):
    """``headings`` are among `HEADINGS` and "Problem". A case without a ratio shows its status instead."""

    def format_cells(result):
        cells = dict(zip(HEADINGS, result.format_fields(), strict=True), Problem=result.description)
        cells |= {"Case": f"`{result.case_name}`", "Ratio": cells["Ratio"] or result.status}
        return [cells[heading] for heading in headings]

    return format_markdown_table(headings, map(format_cells, results))


def summarize_mean(results):
    averaged = [result for result in results if result.is_in_mean]
    if ratios := [result.ratio for result in averaged if result.ratio]:
        mean = statistics.geometric_mean(ratios)
        yield f"Geometric mean of {len(ratios)} ratios from {len(averaged)} cases: {mean:.3g}x."


def _summarize_outcomes(results):
    if with_targets := [result for result in results if result.target_ratio]:
        yield f"Targets met: {sum(result.status == 'met' for result in with_targets)} of {len(with_targets)}."
    compared = [result for result in results if result.ratio and not result.has_base_case]
    if worst := sorted(compared, key=lambda result: result.ratio)[:_SUMMARY_CASE_COUNT]:
        yield f"Worst ratios: {', '.join(f'{each.case_name} {each.format_ratio()}' for each in worst)}."
    if others := [result.status for result in results if result.status not in ("ok", "met", "missed")]:
        yield f"Other outcomes: {', '.join(f'{others.count(each)} {each}' for each in sorted(set(others)))}."


def _summarize_memory(results):
    megabytes = {
        result.case_name: (result.riata.extra_bytes / 1e6, result.competitor.extra_bytes / 1e6)
        for result in results
        if result.ratio
        and not (result.has_base_case or result.riata.timed_out or result.competitor.timed_out)
    }
    if not megabytes:
        return
    own, competing = zip(*megabytes.values(), strict=True)
    yield (
        f"Peak extra memory, riata against the competitor: "
        f"sum {sum(own):.0f} MB against {sum(competing):.0f} MB, "
        f"largest {max(own):.0f} MB against {max(competing):.0f} MB."
    )
    excesses = sorted(((first - second, name) for name, (first, second) in megabytes.items()), reverse=True)
    largest = (f"{name} {excess:+.0f} MB" for excess, name in excesses[:_SUMMARY_CASE_COUNT])
    yield f"Largest memory differences: {', '.join(largest)}."


def _summarize_environment(machine, versions):
    description = f"Machine: {machine['cpu']}, {machine['core_count']} cores"
    if "flops" in machine:
        description += f"; reads {machine['bytes_per_second'] / 1e9:.0f} GB/s"
        description += f", multiplies {machine['flops'] / 1e9:.0f} GFLOP/s"
    yield f"{description}. Clock: {machine['clock']}."
    libraries = (f"{name} {version or 'not installed'}" for name, version in sorted(versions.items()))
    yield f"Libraries: {', '.join(libraries)}."


def write_report(results, summary, tables, machine, versions, markdown_path, json_path):
    """Prints the summary, and writes the files whose paths are not None.

    The Markdown file has the sentences of ``summary`` and the ``tables``, as docs/benchmarks.md shows them.
    """
    environment = list(_summarize_environment(machine, versions))
    print("", *summary, *_summarize_outcomes(results), *_summarize_memory(results), *environment, sep="\n")
    if markdown_path:
        markdown_path.write_text("\n\n".join(["\n".join(summary), *tables, environment[0]]) + "\n")
    if json_path:
        rows = [asdict(result) | {"ratio": result.ratio, "status": result.status} for result in results]
        json_path.write_text(
            json.dumps({"machine": machine, "versions": versions, "results": rows}, indent=1)
        )
