package edtable

import (
	"crypto/ed25519"
	"fmt"
	"testing"
	"time"
)

// traffic returns distinct signatures from keys that take turns. There are
// enough to reach every entry of a table, so that cache misses count.
func traffic(keys int) []signed {
	all := make([]signed, max(keys, 8000))
	for i := range all {
		all[i] = sign(testKey(i%keys), i)
	}
	return all
}

func standard(key *Key, msg, sig []byte) bool { return ed25519.Verify(key.id[:], msg, sig) }

// warm returns a cache that has verified so many signatures from inputs.
func warm(inputs []signed, signatures int) *Cache {
	c := new(Cache)
	for i := range signatures {
		in := inputs[i%len(inputs)]
		c.accept(in.key, in.msg, in.sig)
	}
	return c
}

// benchmarkVerify reports the time as a fraction of ed25519.Verify's too. The
// two alternate, so that a busy machine slows both alike.
func benchmarkVerify(b *testing.B, f func(*Key, []byte, []byte) bool, inputs []signed, want bool) {
	b.ReportAllocs()
	const stdEvery, stdBatch = 512, 32
	var std time.Duration
	stdRuns := 0
	for i := 0; b.Loop(); i++ {
		if i%stdEvery == 0 {
			b.StopTimer()
			start := time.Now()
			for range stdBatch {
				in := inputs[stdRuns%len(inputs)]
				standard(in.key, in.msg, in.sig)
				stdRuns++
			}
			std += time.Since(start)
			b.StartTimer()
		}
		if in := inputs[i%len(inputs)]; f(in.key, in.msg, in.sig) != want {
			b.Fatalf("signature %d: want %v", i, want)
		}
	}
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N)/(std.Seconds()/float64(stdRuns)), "x-std")
}

func BenchmarkVerify(b *testing.B) {
	b.Run("std", func(b *testing.B) {
		benchmarkVerify(b, standard, traffic(1), true)
	})
	b.Run("hot", func(b *testing.B) {
		inputs := traffic(1)
		benchmarkVerify(b, warm(inputs, wideThreshold).accept, inputs, true)
	})
	b.Run("forged", func(b *testing.B) {
		inputs := traffic(1)
		c := warm(inputs, wideThreshold)
		for i := range inputs {
			inputs[i] = inputs[i].forged()
		}
		benchmarkVerify(b, c.accept, inputs, false)
	})
	b.Run("cold", func(b *testing.B) {
		benchmarkVerify(b, new(Cache).accept, traffic(2*maxKeys), true)
	})
	// The worst traffic: every key leaves as soon as its table is built.
	b.Run("wasted-tables", func(b *testing.B) {
		baseTable()
		c := new(Cache)
		benchmarkVerify(b, func(key *Key, msg, sig []byte) bool {
			if c.usage.bytes() > 0 {
				c.usage.decay(64)
			}
			return c.accept(key, msg, sig)
		}, traffic(1), true)
	})
	b.Run("1000-keys", func(b *testing.B) {
		inputs := traffic(1000)
		benchmarkVerify(b, warm(inputs, 1000*compactThreshold).accept, inputs, true)
	})
}

func BenchmarkBuild(b *testing.B) {
	key := sign(testKey(0), 0).key
	for _, s := range layouts {
		b.Run(s.name(), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				newTable(&key.minusA, s)
			}
		})
	}
}

// BenchmarkParallel is meant for -cpu and -mutexprofile. It leaves out the
// arithmetic, which would hide any contention.
func BenchmarkParallel(b *testing.B) {
	for _, keys := range []int{1, 1000} {
		b.Run(fmt.Sprint("keys=", keys), func(b *testing.B) {
			s := newSimulation()
			s.rounds(wideThreshold, 0, keys)
			var all []*Key
			for i := range keys {
				all = append(all, numbered(i))
			}
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for i := 0; pb.Next(); i++ {
					s.table(all[i%keys])
					s.count(all[i%keys], s.now)
				}
			})
		})
	}
}
