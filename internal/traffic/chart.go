package traffic

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	maxBars   = 100
	maxTicks  = 8
	maxSeries = 7 // besides the rest and the impostors; page.css has a colour for each

	restSeries     = "the rest"
	impostorSeries = "impostors"
)

// chart is stacked bars over time. Positions are percentages of the plot, so that its text keeps its size on a phone.
type chart struct {
	Title, Step    string
	Series         []series
	Bars           []bar
	XTicks, YTicks []tick
	// Strays are the requests that are too far in time from the rest to be drawn.
	Strays uint64
}

type series struct {
	Name, Class string
	Total       uint64
}

type bar struct {
	Class, Time, Series string
	Count               uint64
	X, Y, Width, Height float64
}

type tick struct {
	At    float64
	Label string
}

// axis is the time that a chart shows, in Unix seconds.
type axis struct{ start, end, step int64 }

func (a axis) position(t int64) float64 { return 100 * float64(t-a.start) / float64(a.end-a.start) }

func (r *Report) charts() []chart {
	if len(r.timeline.cells) == 0 {
		return nil
	}
	a := r.timeline.axis()
	return []chart{
		r.timeline.chart("By purpose", a, func(bot *tally) string { return cmp.Or(bot.purpose, "unknown") }),
		r.timeline.chart("By bot", a, func(bot *tally) string { return bot.name }),
	}
}

// axis covers the middle 98% of the requests, and all that is no further from them than they are long, or a
// month. So a few wrong times do not squeeze the rest into one bar.
func (l *timeline) axis() axis {
	counts, total := map[int64]uint64{}, uint64(0)
	for c, count := range l.cells {
		counts[c.start] += count
		total += count
	}
	starts := slices.Sorted(maps.Keys(counts))
	var low, high int64
	var before uint64
	for _, start := range starts {
		if before <= total/100 {
			low = start
		}
		if before < total-total/100 {
			high = start
		}
		before += counts[start]
	}
	margin := max(high-low, 31*day)
	starts = slices.DeleteFunc(starts, func(start int64) bool { return start < low-margin || start > high+margin })
	first, last := starts[0], starts[len(starts)-1]

	step := l.step
	for last/step-first/step >= maxBars {
		step = longerStep(step)
	}
	const minBars = 12
	start := first / step * step
	return axis{start, max(last/step*step+step, start+minBars*step), step}
}

func (l *timeline) chart(title string, a axis, seriesOf func(*tally) string) chart {
	c := chart{Title: title, Step: describeStep(a.step), XTicks: a.ticks()}
	totals := map[string]uint64{}
	for cell, count := range l.cells {
		if !cell.impostor {
			totals[seriesOf(cell.bot)] += count
		}
	}
	index := map[string]int{}
	for i, r := range ranked(totals) {
		index[r.Value] = min(i, maxSeries)
		if i < maxSeries {
			c.Series = append(c.Series, series{Name: shortName(r.Value), Class: fmt.Sprint("s", i)})
		}
	}
	c.Series = append(c.Series, series{Name: restSeries, Class: "rest"}, series{Name: impostorSeries, Class: "impostors"})

	stacks := make([][maxSeries + 2]uint64, (a.end-a.start)/a.step)
	heights := make([]uint64, len(stacks))
	for cell, count := range l.cells {
		if cell.start < a.start || cell.start >= a.end {
			c.Strays += count
			continue
		}
		slot, i := (cell.start-a.start)/a.step, len(c.Series)-1
		if !cell.impostor {
			i = index[seriesOf(cell.bot)]
		}
		stacks[slot][i] += count
		heights[slot] += count
		c.Series[i].Total += count
	}
	ceiling := c.scale(slices.Max(heights))
	for slot, stack := range stacks {
		c.draw(a, a.start+int64(slot)*a.step, stack[:], ceiling)
	}
	c.Series = slices.DeleteFunc(c.Series, func(s series) bool { return s.Total == 0 })
	return c
}

// scale adds the horizontal lines at round numbers, and returns the number at the top.
func (c *chart) scale(highest uint64) float64 {
	const maxLines = 4
	unit := math.Pow(10, max(0, math.Floor(math.Log10(float64(highest)/maxLines))))
	var step float64
	for _, factor := range []float64{10, 5, 2, 1} {
		if factor*unit*maxLines >= float64(highest) {
			step = factor * unit
		}
	}
	ceiling := math.Ceil(float64(highest)/step) * step
	for n := 0.0; n <= ceiling; n += step {
		value, prefix := humanize.ComputeSI(n)
		c.YTicks = append(c.YTicks, tick{100 - 100*n/ceiling, humanize.FtoaWithDigits(value, 1) + prefix})
	}
	return ceiling
}

func (c *chart) draw(a axis, start int64, stack []uint64, ceiling float64) {
	const gap = 0.16 // of a bar's place
	place, y := a.position(a.start+a.step), 100.0
	for i, count := range stack {
		if count == 0 {
			continue
		}
		height := 100 * float64(count) / ceiling
		y -= height
		c.Bars = append(c.Bars, bar{
			Class: c.Series[i].Class, Series: c.Series[i].Name, Time: time.Unix(start, 0).UTC().Format(timeLayout), Count: count,
			X: a.position(start) + place*gap/2, Y: y, Width: place * (1 - gap), Height: height,
		})
	}
}

func (a axis) ticks() (ticks []tick) {
	span, every := a.end-a.start, a.step
	for every < day && span > maxTicks*every {
		every = longerStep(every)
	}
	every *= (span + maxTicks*every - 1) / (maxTicks * every)
	for t := (a.start + every - 1) / every * every; t < a.end; t += every {
		layout := "15:04"
		if span > 365*day {
			layout = "Jan 2006"
		} else if t%day == 0 {
			layout = "Jan 2"
		}
		ticks = append(ticks, tick{a.position(t), time.Unix(t, 0).UTC().Format(layout)})
	}
	return ticks
}

func describeStep(step int64) string {
	unit, name := int64(minute), "minute"
	if step >= day {
		unit, name = day, "day"
	} else if step >= hour {
		unit, name = hour, "hour"
	}
	if step == unit {
		return name
	}
	return plural(uint64(step/unit), name)
}
