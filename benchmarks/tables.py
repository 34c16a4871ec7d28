"""Medians of interleaved repeats, and tables of them."""

import statistics
import sys

COLUMNS = {
    "rate": ("Queries a second", ",.0f"),
    "ofBare": ("Of the bare loop", ".2f"),
    "wholeRate": ("Over the whole command", ",.0f"),
    "cpuMs": ("CPU per query, ms", ".2f"),
    "peakMb": ("Peak memory, MB", ",.0f"),
    "largestProcessMb": ("Largest process, MB", ",.0f"),
    "startUp": ("One-row job, s", ".2f"),
    "leasesLost": ("Leases lost", ",.0f"),
    "seconds": ("Whole command, s", ",.2f"),
    "busySeconds": ("First to last call, s", ",.2f"),
    "peakInFlight": ("Peak in flight", ",.0f"),
    "ofLinear": ("Of linear", ".0%"),
    "firstCall": ("First call, s", ".2f"),
    "shown": ("Seconds", ",.2f"),
    "busy": ("Busy, s", ".2f"),
    "redisCpuMs": ("Redis CPU per query, ms", ".3f"),
    "redisTraffic": ("Redis traffic per query, bytes", ",.0f"),
    "redisCommands": ("Redis commands per query", ".1f"),
    "redisPeak": ("Redis peak per row, bytes", ",.0f"),
    "redisPeakMb": ("Redis peak, MB", ",.0f"),
    "redisKept": ("Redis kept per row, bytes", ",.0f"),
    "lost": ("Rows lost", ",.0f"),
    "wrong": ("Bad rows passed as good", ",.0f"),
    "requests": ("Requests", ",.0f"),
    "rateLimited": ("429s", ",.0f"),
    "paidRepeats": ("Paid repeats", ",.0f"),
    "reportedShare": ("Tokens reported, of billed", ".1%"),
    "unknownAttempts": ("Attempts reported as unknown", ",.0f"),
    "pageRate": ("Pages a second", ",.2f"),
    "firstEnd": ("First job ends, s", ".2f"),
    "lastEnd": ("All have ended, s", ",.1f"),
    "cpuShare": ("Worker's CPU, of a core", ".1%"),
    "redisShare": ("Redis's CPU, of a core", ".1%"),
    "cpuSeconds": ("CPU, s", ".2f"),
    "stallMs": ("Longest stall of the event loop, ms", ".0f"),
    "rowRate": ("Rows a second, over the whole command", ",.1f"),
    "missed": ("Jobs below target", ".1%"),
    "spared": ("Strong queries spared", ".0%"),
    "peerMissed": ("BARGAIN: jobs below target", ".1%"),
    "peerSpared": ("BARGAIN: queries spared", ".0%"),
    "value": ("Measured", ",.2f"),
    "target": ("Target", ""),
    "met": ("Met", ""),
    "note": ("Note", ""),
}


def medians(cases, repeats):
    """Runs every case once, then every case again, so that a change in the machine's load falls on all alike."""
    runs = {name: [] for name in cases}
    for repeat in range(repeats):
        for name, case in cases.items():
            print(f"{name} ({repeat + 1} of {repeats})", file=sys.stderr)
            runs[name].append(case())
    return {name: {**_median(figures), "runs": figures} for name, figures in runs.items()}


def _median(runs):
    known = {key: [run[key] for run in runs if run.get(key) is not None] for key in runs[0]}
    return {key: statistics.median(values) if values else None for key, values in known.items()}


def table(title, columns, rows):
    """`rows` maps a name to its figures. All are saved, and `columns` are shown."""
    return {"title": title, "columns": columns, "rows": rows}


def at_least(value, bound):
    return {"value": value, "target": f"at least {bound}", "met": "yes" if value >= bound else "no"}


def at_most(value, bound):
    return {"value": value, "target": f"at most {bound}", "met": "yes" if value <= bound else "no"}


def targets(rows):
    return table("Targets", ["value", "target", "met"], rows)


def markdown(shown):
    rows = shown["rows"]
    columns = [key for key in shown["columns"] if any(row.get(key) is not None for row in rows.values())]
    lines = [
        ["", *(COLUMNS[key][0] for key in columns)],
        ["---", *("---:" if COLUMNS[key][1] else "---" for key in columns)],
    ]
    for name, row in rows.items():
        lines.append([name, *("" if row.get(key) is None else format(row[key], COLUMNS[key][1]) for key in columns)])
    return f"### {shown['title']}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)
