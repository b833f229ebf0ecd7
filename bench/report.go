package main

import (
	"fmt"
	"runtime"
	"strings"
)

type report struct {
	options
	unpinned error
	results  []result
	skipped  []string
}

const (
	summaryNote = `Each cell is the median of the server's CPU for a request, and of its requests a second. The baseline makes the
library calls of Cloudflare's plugin, and answers 401 to every request without a valid signature, a browser's too.
The mix is 85% browsers, 10% crawlers that are proved by address, 3% signers and 2% fakes. "Everything" is
crawlers, block, robots, limit and identity_headers.`

	addedNote = `"Standard library" is its verification with the case's algorithm, or its SHA-256 of the body. Redis shares the
load generator's core, and its CPU is not counted. If the machine has only two cores, the two-core servers share one
with it too. Less than a microsecond is below what a comparison of processes can resolve.`

	serversNote = `p99 is at saturation, so it is mostly time in the queue. "Busy" is the server's CPU over the time under
load. Well below 100% a core, the load generator or another process limited the throughput.`
)

func (r report) markdown() string {
	var summary, added, servers table
	var rounds []round
	var behindNginx string
	for _, result := range r.results {
		rounds = append(rounds, result.rounds...)
		if result.nginx {
			behindNginx = result.nginxSection()
			continue
		}
		summary, added, servers = append(summary, result.summaryRow()), append(added, result.addedRow()), append(servers, result.serverRows()...)
	}

	var text strings.Builder
	fmt.Fprintf(&text, "%s on %s/%s with %d cores. Figures are the median (lowest to highest) of %d rounds at scale %g.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, len(cores), r.rounds, r.scale)
	if len(rounds) > 0 {
		fmt.Fprintf(&text, "One `ed25519.Verify` took %s µs.\n", spreadOf(rounds, round.unitMicros).format(1))
	}
	if r.unpinned != nil {
		fmt.Fprintf(&text, "Processes were not pinned to cores: %v.\n", r.unpinned)
	}
	for _, reason := range r.skipped {
		fmt.Fprintf(&text, "Skipped: %s.\n", reason)
	}
	return text.String() +
		summary.section("Beside the peers", "Case | Bare Caddy | Baseline | web_bot_auth | Throughput over the baseline's", summaryNote) +
		behindNginx +
		added.section("CPU added to bare Caddy's", "Case | Baseline, in `ed25519.Verify`s | web_bot_auth, in `ed25519.Verify`s | web_bot_auth, µs | Standard library, µs", addedNote) +
		servers.section("Each server", "Case | Server | CPU per request, µs | Requests a second | p99, ms | Busy, %", serversNote)
}

func (r result) cell(figure func(round) float64, decimals int) string {
	return spreadOf(r.rounds, figure).format(decimals)
}

func (r result) summaryRow() []string {
	row := []string{r.title}
	for role := range roles {
		row = append(row, fmt.Sprintf("%.1f µs, %.0f/s", r.of(role, sample.cpuMicros).median, r.of(role, sample.throughput).median))
	}
	return append(row, r.cell(round.speedup, 2))
}

func (r result) addedRow() []string {
	return []string{r.title, r.cell(round.baselineUnits, 2), r.cell(round.pluginUnits, 2), r.cell(round.pluginMicros, 1), r.cell(round.standardMicros, 0)}
}

func (r result) serverRows() (rows table) {
	for role := range roles {
		rows = append(rows, []string{
			r.title, role.String(), r.of(role, sample.cpuMicros).format(1), r.of(role, sample.throughput).format(0),
			r.of(role, sample.p99Millis).format(2), r.of(role, sample.busyPercent).format(0),
		})
	}
	return rows
}

func (r result) nginxSection() string {
	row := func(service string, of role) []string {
		return []string{
			service, r.of(of, sample.nginxMicros).format(1), r.of(of, sample.cpuMicros).format(1),
			r.of(of, sample.throughput).format(0), r.of(of, sample.busyPercent).format(0),
		}
	}
	note := fmt.Sprintf("nginx serves a small file, and shares one core with the service. web_bot_auth adds %s µs to bare Caddy's answer,\nwhich is %s percent of that, or %s `ed25519.Verify`s.",
		r.cell(round.pluginMicros, 1), r.cell(round.pluginPercent, 1), r.cell(round.pluginUnits, 2))
	return table{row("None", baseline), row("Bare Caddy", bare), row("web_bot_auth, with everything on", plugin)}.
		section(r.title, "Service | nginx's CPU, µs | The service's CPU, µs | Requests a second | Busy, %", note)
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
