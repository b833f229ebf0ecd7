package quota

import (
	"errors"
	"flag"
	"maps"
	"sync"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"
)

// The property tests are the same on every run, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

var errOwn, errTotal = errors.New("own"), errors.New("total")

func limits(key string, own, total int) []Limit[string] {
	return []Limit[string]{{Key: key, Name: "name of " + key, Max: own, Err: errOwn}, {Key: "total", Name: "name of total", Max: total, Err: errTotal}}
}

func TestQuotaAgreesWithAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q Quota[string]
		model := map[string]int{}
		for range 50 {
			key, n := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "key"), rapid.IntRange(1, 6).Draw(t, "n")
			var got, want error
			switch {
			case model[key] >= n && rapid.Bool().Draw(t, "release"):
				q.Release(n, key, "total")
				n = -n
			case model[key]+n > 5:
				got, want, n = q.Take(n, limits(key, 5, 8)...), errOwn, 0
			case model["total"]+n > 8:
				got, want, n = q.Take(n, limits(key, 5, 8)...), errTotal, 0
			default:
				got = q.Take(n, limits(key, 5, 8)...)
			}
			model[key] += n
			model["total"] += n
			maps.DeleteFunc(model, func(_ string, held int) bool { return held == 0 })
			agrees := maps.EqualFunc(model, maps.Collect(q.All()), func(held int, u Usage) bool { return held == u.Held })
			if !errors.Is(got, want) || !agrees || q.Held(key) != model[key] || (q.Name(key) == "name of "+key) != (model[key] > 0) {
				t.Fatalf("got %v and %v, want %v and %v", got, maps.Collect(q.All()), want, model)
			}
		}
	})
}

// The counters keep reaching zero here, so they are removed while others add to them.
func TestConcurrentUseKeepsTheLimitAndLeavesNothing(t *testing.T) {
	var q Quota[string]
	var holding, taken atomic.Int64
	var running sync.WaitGroup
	for _, key := range []string{"a", "a", "a", "b", "b", "c"} {
		running.Go(func() {
			for range 20_000 {
				if q.Take(1, limits(key, 2, 2)...) != nil {
					continue
				}
				if taken.Add(1); holding.Add(1) > 2 {
					t.Error("the limit was passed")
				}
				holding.Add(-1)
				q.Release(1, key, "total")
			}
		})
	}
	running.Wait()
	for key := range q.counters.Range {
		t.Errorf("%v still has a counter", key)
	}
	if taken.Load() == 0 {
		t.Error("nothing was taken")
	}
}
