package testenv

import "runtime"

// LiveHeap returns the bytes in use. It collects twice, as a sync.Pool keeps its items through one collection.
func LiveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
