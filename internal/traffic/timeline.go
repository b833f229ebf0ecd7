package traffic

import (
	"time"
)

// maxCells bounds the timeline's memory. Past it, the steps get longer.
const maxCells = 100_000

// timeline counts each bot's requests over time. It is sparse, so a stray time costs one cell.
type timeline struct {
	step  int64 // in seconds
	cells map[cell]uint64
}

type cell struct {
	start    int64 // in Unix seconds
	bot      *tally
	impostor bool
}

const (
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour
)

// longerStep returns the next round step, which is a multiple of the given one.
func longerStep(step int64) int64 {
	for _, round := range []int64{5 * minute, 15 * minute, 30 * minute, hour, 3 * hour, 6 * hour, 12 * hour, day, 7 * day} {
		if round > step {
			return round
		}
	}
	return 2 * step
}

func newTimeline() timeline { return timeline{minute, map[cell]uint64{}} }

func (l *timeline) add(t time.Time, bot *tally, impostor bool) {
	if t.IsZero() {
		return
	}
	l.cells[cell{t.Unix() / l.step * l.step, bot, impostor}]++
	for len(l.cells) > maxCells {
		l.regroup(longerStep(l.step), func(bot *tally) *tally { return bot })
	}
}

// regroup merges the cells that have the same step and row.
func (l *timeline) regroup(step int64, rowOf func(*tally) *tally) {
	cells := map[cell]uint64{}
	for c, count := range l.cells {
		cells[cell{c.start / step * step, rowOf(c.bot), c.impostor}] += count
	}
	l.step, l.cells = step, cells
}
