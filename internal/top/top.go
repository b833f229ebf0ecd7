// Package top finds the most frequent strings in a stream that anyone can write to, in bounded memory.
package top

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// List is a Misra-Gries summary. It is exact until it has seen more distinct strings than its capacity.
// After that, no count is too low by more than the length of the stream divided by the capacity, and
// every string that is more frequent than that is kept.
//
// The zero value is ready after a call to Resize. A List is not safe for concurrent use.
type List struct {
	capacity int
	counters map[string]*counter
	// rounds is how often the list was full and took one from the weight of every string. A string
	// that is not in the list has occurred at most this often.
	rounds uint64
}

// A counter's weight is count + missed - rounds. Keeping the parts gives a string that was never
// dropped its exact count.
type counter struct {
	count  uint64 // since the string last entered the list
	missed uint64 // the most that it can have occurred before
}

// Item is a string and how often it occurred.
type Item struct {
	Value string `json:"value"`
	Count uint64 `json:"requests"`
	// Missed is the most by which Count may be too low.
	Missed uint64 `json:"may_be_low_by,omitempty"`
}

// Resize sets how many strings the list holds, and drops the rarest of those that do not fit.
func (l *List) Resize(capacity int) {
	l.capacity = capacity
	if len(l.counters) <= capacity {
		return
	}
	bounds := make([]uint64, 0, len(l.counters))
	for _, c := range l.counters {
		bounds = append(bounds, c.count+c.missed)
	}
	slices.Sort(bounds)
	l.dropUpTo(bounds[len(bounds)-capacity-1])
	l.counters = maps.Collect(maps.All(l.counters)) // a map never gives back its memory
}

// Add counts one occurrence, in amortised constant time. It keeps no reference to value.
func (l *List) Add(value string) {
	switch c := l.counters[value]; {
	case c != nil:
		c.count++
	case len(l.counters) < l.capacity:
		l.insert(value).count++
	default:
		l.dropUpTo(l.rounds + 1)
	}
}

func (l *List) insert(value string) *counter {
	if l.counters == nil {
		l.counters = map[string]*counter{}
	}
	c := &counter{missed: l.rounds}
	l.counters[strings.Clone(value)] = c
	return c
}

func (l *List) dropUpTo(rounds uint64) {
	l.rounds = rounds
	for value, c := range l.counters {
		if c.count+c.missed <= rounds {
			delete(l.counters, value)
		}
	}
}

// Merge adds all that other has counted.
func (l *List) Merge(other *List) {
	for value, c := range l.counters {
		if other.counters[value] == nil {
			c.missed += other.rounds
		}
	}
	for value, theirs := range other.counters {
		ours := l.counters[value]
		if ours == nil {
			ours = l.insert(value)
		}
		ours.count += theirs.count
		ours.missed += theirs.missed
	}
	l.rounds += other.rounds
	l.Resize(l.capacity)
}

// Len returns how many strings the list holds.
func (l *List) Len() int { return len(l.counters) }

// Exact reports whether the list holds every string that it was given, with its exact count.
func (l *List) Exact() bool { return l.rounds == 0 }

// All returns the strings, the most frequent first.
func (l *List) All() []Item {
	all := make([]Item, 0, len(l.counters))
	for value, c := range l.counters {
		all = append(all, Item{value, c.count, c.missed})
	}
	slices.SortFunc(all, func(a, b Item) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Value, b.Value)) })
	return all
}
