package main

import (
	"fmt"
	"slices"
	"time"
)

// A result is the rounds of one scenario.
type result struct {
	scenario
	rounds []round
}

// A spread is one figure from several rounds.
type spread struct{ low, median, high float64 }

// of returns a figure of one server.
func (r result) of(server role, figure func(sample) float64) spread {
	return spreadOf(r.rounds, func(r round) float64 { return figure(r.samples[server]) })
}

func spreadOf(rounds []round, figure func(round) float64) spread {
	var values []float64
	for _, r := range rounds {
		values = append(values, figure(r))
	}
	slices.Sort(values)
	n := len(values)
	return spread{values[0], (values[(n-1)/2] + values[n/2]) / 2, values[n-1]}
}

func (s spread) format(decimals int) string {
	return fmt.Sprintf("%.*f (%.*f to %.*f)", decimals, s.median, decimals, s.low, decimals, s.high)
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func (s sample) cpuMicros() float64   { return micros(s.cpu.caddy) / float64(len(s.latencies)) }
func (s sample) nginxMicros() float64 { return micros(s.cpu.nginx) / float64(len(s.latencies)) }
func (s sample) throughput() float64  { return float64(len(s.latencies)) / s.elapsed.Seconds() }

func (s sample) busyPercent() float64 {
	return 100 * (s.cpu.caddy + s.cpu.nginx).Seconds() / s.elapsed.Seconds()
}

func (s sample) p99Millis() float64 {
	return micros(slices.Sorted(slices.Values(s.latencies))[(len(s.latencies)*99-1)/100]) / 1000
}

func (r round) unitMicros() float64     { return micros(r.unit) }
func (r round) standardMicros() float64 { return micros(r.standard) }

func (r round) addedMicros(by role) float64 {
	return r.samples[by].cpuMicros() - r.samples[bare].cpuMicros()
}

func (r round) pluginMicros() float64  { return r.addedMicros(plugin) }
func (r round) pluginPercent() float64 { return 100 * r.pluginMicros() / r.samples[bare].cpuMicros() }
func (r round) pluginUnits() float64   { return r.pluginMicros() / r.unitMicros() }
func (r round) baselineUnits() float64 { return r.addedMicros(baseline) / r.unitMicros() }

func (r round) speedup() float64 {
	return r.samples[plugin].throughput() / r.samples[baseline].throughput()
}
