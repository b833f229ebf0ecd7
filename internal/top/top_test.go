package top

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestCountsBracketTheTruth(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		capacity := rapid.IntRange(1, 12).Draw(t, "capacity")
		stream := rapid.SliceOfN(rapid.StringMatching(`[a-d][a-d]?`), 0, 300)
		truth, length := map[string]uint64{}, 0
		var lists [2]List
		for i := range lists {
			lists[i].Resize(capacity * rapid.IntRange(1, 2).Draw(t, "factor"))
			for _, value := range stream.Draw(t, "stream") {
				lists[i].Add(value)
				truth[value]++
				length++
			}
		}
		list := &lists[0]
		list.Resize(capacity)
		list.Merge(&lists[1])

		all, bound := list.All(), uint64(length/capacity)
		if len(all) > capacity || list.Exact() != (len(truth) <= capacity) {
			t.Fatalf("%d of %d strings held with capacity %d, and exact is %v", len(all), len(truth), capacity, list.Exact())
		}
		for _, item := range all {
			if n := truth[item.Value]; item.Count > n || item.Count+item.Missed < n || item.Missed > bound {
				t.Fatalf("got %+v, but it occurred %d times in %d", item, n, length)
			}
			delete(truth, item.Value)
		}
		for value, n := range truth {
			if n > bound {
				t.Fatalf("%q was dropped, but occurred %d times in %d", value, n, length)
			}
		}
	})
}

func TestAStringThatIsNeverDroppedKeepsItsExactCount(t *testing.T) {
	var list List
	list.Resize(100)
	for i := range 10_000 {
		if i%10 == 0 {
			list.Add("often")
		}
		list.Add(fmt.Sprint(i))
	}
	if got, want := list.All()[:1], []Item{{Value: "often", Count: 1000}}; !slices.Equal(got, want) || list.Exact() {
		t.Errorf("got %v, and exact is %v", got, list.Exact())
	}
}
