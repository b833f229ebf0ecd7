package edtable

import (
	"bytes"
	"crypto/fips140"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// repeat verifies one input n times, and checks each verdict.
func repeat(t *testing.T, c *Cache, in signed, n int, want bool) {
	t.Helper()
	for range n {
		if c.accept(in.key, in.msg, in.sig) != want {
			t.Errorf("Verify = %v, want %v", !want, want)
			return
		}
	}
}

func expectTables(t *testing.T, c *Cache, held ...layout) {
	t.Helper()
	want := 0
	for _, s := range held {
		want += s.bytes()
	}
	if got := c.Bytes(); got != want {
		t.Errorf("Bytes = %d, want %d for %v", got, want, held)
	}
}

func needTables(t *testing.T) {
	if fips140.Enabled() {
		t.Skip("FIPS mode has no tables")
	}
}

func TestBusyKeyEarnsTables(t *testing.T) {
	needTables(t)
	var c Cache
	in := sign(testKey(0), 0)
	for _, step := range []struct {
		signatures int
		held       []layout
	}{
		{compactThreshold - 1, nil},
		{1, []layout{baseLayout, compactLayout}},
		{wideThreshold - compactThreshold - 1, []layout{baseLayout, compactLayout}},
		{1, []layout{baseLayout, compactLayout, wideLayout}},
	} {
		repeat(t, &c, in, step.signatures, true)
		repeat(t, &c, in.forged(), 1, false)
		expectTables(t, &c, step.held...)
	}
}

// Both paths give the same verdicts, so only a wrong table shows which one ran.
func TestHotKeyUsesItsTable(t *testing.T) {
	needTables(t)
	in, other := sign(testKey(0), 0), sign(testKey(1), 0)
	c := warm([]signed{in}, compactThreshold)
	c.usage.find(in.key).slots[compact].Load().table.Store(newTable(&other.key.minusA, compactLayout))
	repeat(t, c, in, 1, false)
}

func TestForgeriesLeaveNoTrace(t *testing.T) {
	needTables(t)
	synctest.Test(t, func(t *testing.T) {
		var c Cache
		hot, other := sign(testKey(0), 0), sign(testKey(1), 0)
		repeat(t, &c, hot.forged(), 2*compactThreshold, false)
		expectTables(t, &c)
		if n := c.usage.size.Load(); n != 0 {
			t.Errorf("forgeries had %d keys counted", n)
		}

		repeat(t, &c, hot, compactThreshold, true)
		for range 10 {
			time.Sleep(halfLife) // on the bubble's clock
			repeat(t, &c, hot.forged(), compactThreshold, false)
			repeat(t, &c, other.forged(), compactThreshold, false)
		}
		expectTables(t, &c, baseLayout, compactLayout)

		// The next valid signature finds that the hot key has been idle all along.
		repeat(t, &c, other, 1, true)
		expectTables(t, &c, baseLayout)
	})
}

// A refetch makes a new Key of the same encoding, and a Key may outlive the count that it remembers.
func TestEqualKeysShareATableAndEarnItAgain(t *testing.T) {
	needTables(t)
	var c Cache
	in, refetched := sign(testKey(0), 0), sign(testKey(0), 1)
	for range 2 {
		repeat(t, &c, in, compactThreshold/2, true)
		repeat(t, &c, refetched, compactThreshold/2, true)
		expectTables(t, &c, baseLayout, compactLayout)
		if table := c.usage.table(in.key); table == nil || table != c.usage.table(refetched.key) {
			t.Error("the keys do not share a table")
		}
		c.usage.decay(64)
		if c.usage.table(in.key) != nil {
			t.Error("a forgotten key has kept its table")
		}
	}
}

func TestSteadyKeyKeepsItsTable(t *testing.T) {
	needTables(t)
	synctest.Test(t, func(t *testing.T) {
		in := sign(testKey(0), 0)
		c := warm([]signed{in}, compactThreshold)
		before := c.usage.table(in.key)
		for range 100 {
			time.Sleep(halfLife / 2)
			repeat(t, c, in, 1, true)
		}
		if before == nil || c.usage.table(in.key) != before {
			t.Error("the table was dropped or rebuilt")
		}
	})
}

func TestFullCacheFitsTheBudget(t *testing.T) {
	// Growing a slice reveals what the allocator rounds its size up to.
	allocated := func(s layout) int { return cap(slices.Grow([]byte(nil), s.bytes())) }
	total := allocated(baseLayout) + allocated(smallBaseLayout)
	for _, tier := range tiers {
		total += tier.capacity * allocated(tier.layout)
	}
	if total > MaxBytes {
		t.Errorf("a full cache takes %d bytes, over %d", total, MaxBytes)
	}
}

func TestVerifyWithATableDoesNotAllocate(t *testing.T) {
	needTables(t)
	in := sign(testKey(0), 0)
	for _, signatures := range []int{compactThreshold, wideThreshold} {
		c := warm([]signed{in}, signatures)
		allocs := testing.AllocsPerRun(20, func() {
			// These copies would be allocated if Verify let its arguments escape.
			msg, sig := [330]byte(in.msg), [64]byte(in.sig)
			c.Verify(in.key, msg[:], sig[:])
		})
		if allocs != 0 {
			t.Errorf("after %d signatures: %v allocations, want none", signatures, allocs)
		}
	}
}

func TestConcurrentUse(t *testing.T) {
	needTables(t)
	const workers = 8
	var c Cache
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			shared, own := sign(testKey(0), w), sign(testKey(1+w), 0)
			for range wideThreshold / workers {
				repeat(t, &c, shared, 1, true)
				repeat(t, &c, shared.forged(), 1, false)
				repeat(t, &c, own, 1, true)
				c.Bytes()
			}
		})
	}
	wg.Wait()
	expectTables(t, &c, append(slices.Repeat([]layout{compactLayout}, workers+1), baseLayout, wideLayout)...)
}

func TestFIPSModeBuildsNoTables(t *testing.T) {
	if !fips140.Enabled() {
		// The mode is fixed when a process starts.
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "GODEBUG=fips140=on")
		out, err := cmd.CombinedOutput()
		if bytes.Contains(out, []byte("FIPS 140-3 mode is incompatible")) {
			t.Skip("this build has no FIPS mode")
		}
		if err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	var c Cache
	in := sign(testKey(0), 0)
	repeat(t, &c, in, 2*compactThreshold, true)
	repeat(t, &c, in.forged(), 1, false)
	expectTables(t, &c)
}
