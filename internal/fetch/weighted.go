package fetch

import (
	"iter"

	"github.com/maypok86/otter/v2"
)

// pooled is an entry of any type.
type pooled interface{ weight() uint32 }

// weightedCache drops its least used entries past a total weight. It is an interface, and is not
// generic, because every package that imports this one would otherwise compile the whole cache
// library again for each type of document.
type weightedCache interface {
	GetIfPresent(source string) (pooled, bool)
	SetIfAbsent(source string, e pooled) (pooled, bool)
	Invalidate(source string) (pooled, bool)
	All() iter.Seq2[string, pooled]
	CleanUp()
	EstimatedSize() int
	// reweigh makes the cache weigh what an entry holds now.
	reweigh(source string)
}

type otterCache struct{ *otter.Cache[string, pooled] }

//go:noinline
func newWeightedCache(maxWeight int) weightedCache {
	return otterCache{otter.Must(&otter.Options[string, pooled]{
		MaximumWeight: uint64(maxWeight),
		Weigher:       func(_ string, e pooled) uint32 { return e.weight() },
	})}
}

func (c otterCache) reweigh(source string) {
	c.ComputeIfPresent(source, func(e pooled) (pooled, otter.ComputeOp) { return e, otter.WriteOp })
}
