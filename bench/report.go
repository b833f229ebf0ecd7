package main

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
)

type report struct {
	options
	unpinned error
	results  []result
	skipped  []string
}

const (
	targetsNote = `The limits apply to the CPU that web_bot_auth adds. The unsigned target of 300 ns is below what
a comparison of processes can resolve; the root package's Go benchmark measures it.`

	furtherNote = `"Standard library" is its verification with the case's algorithm, or its SHA-256 of the body. The gap is
what web_bot_auth adds beyond that; precomputed tables make it negative. Redis shares the load generator's
core, and its CPU is not counted. If the machine has only two cores, the two-core servers share one with it too.`

	serversNote = `p99 is at saturation, so it is mostly time in the queue. "Busy" is the server's CPU over the time under
load. Well below 100% a core, the load generator or another process limited the throughput.`
)

func (r report) markdown() string {
	var targets, further, servers table
	var rounds []round
	for _, result := range r.results {
		rounds = append(rounds, result.rounds...)
		cell := func(figure func(round) float64, decimals int) string {
			return spreadOf(result.rounds, figure).format(decimals)
		}
		row := []string{result.title, cell(round.baselineUnits, 2), cell(round.pluginUnits, 2), cell(round.speedup, 2)}
		if result.target != nil {
			must, goal := r.judge(result)
			targets = append(targets, append(row, must, goal))
		} else {
			further = append(further, append(row, cell(round.pluginMicros, 0), cell(round.standardMicros, 0), cell(round.gapMicros, 0)))
		}
		for role := range roles {
			of := func(figure func(sample) float64, decimals int) string {
				return cell(func(r round) float64 { return figure(r.samples[role]) }, decimals)
			}
			servers = append(servers, []string{
				result.title, role.String(), of(sample.cpuMicros, 1), of(sample.throughput, 0), of(sample.p99Millis, 2), of(sample.busyPercent, 0),
			})
		}
	}

	var text strings.Builder
	fmt.Fprintf(&text, "%s on %s/%s with %d cores. Figures are the median (lowest to highest) of %d rounds at scale %g.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, len(cores), r.rounds, r.scale)
	if len(rounds) > 0 {
		fmt.Fprintf(&text, "CPU added to bare Caddy's is in units of one `ed25519.Verify`, which took %s µs.\n", spreadOf(rounds, round.unitMicros).format(1))
	}
	if r.unpinned != nil {
		fmt.Fprintf(&text, "Processes were not pinned to cores: %v.\n", r.unpinned)
	}
	for _, reason := range r.skipped {
		fmt.Fprintf(&text, "Skipped: %s.\n", reason)
	}
	const common = "Case | Baseline adds | web_bot_auth adds | Throughput over the baseline's"
	return text.String() +
		targets.section("Targets", common+" | Must | Goal", targetsNote) +
		further.section("Further cases", common+" | web_bot_auth adds, µs | Standard library, µs | Gap, µs", furtherNote) +
		servers.section("Each server", "Case | Server | CPU per request, µs | Requests a second | p99, ms | Busy, %", serversNote)
}

// judge compares a result with its target.
func (r report) judge(res result) (must, goal string) {
	added := spreadOf(res.rounds, round.pluginUnits)
	if res.target.goal > 0 {
		goal = added.against(res.target.goal)
	}
	other := slices.IndexFunc(r.results, func(other result) bool { return other.name == res.target.mustMatch })
	switch {
	case res.target.unresolved:
		return "too small to resolve", goal
	case res.target.mustMatch == "":
		return added.against(res.target.must), goal
	case other < 0:
		return "needs the case " + res.target.mustMatch, goal
	default:
		return "as " + res.target.mustMatch + ", " + added.against(spreadOf(r.results[other].rounds, round.pluginUnits).median), goal
	}
}

type table [][]string

// section is empty if the table is.
func (t table) section(heading, columns, note string) string {
	if len(t) == 0 {
		return ""
	}
	var text strings.Builder
	fmt.Fprintf(&text, "\n## %s\n\n| %s |\n|%s\n", heading, columns, strings.Repeat("---|", len(t[0])))
	for _, row := range t {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(row, " | "))
	}
	return text.String() + "\n" + note + "\n"
}
