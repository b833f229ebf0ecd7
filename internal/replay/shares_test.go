package replay

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

// The property tests are the same on every run, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

// filler records new nonces.
type filler struct {
	*Memory
	t    *testing.T
	next int
}

// record returns how many nonces, up to n, the share took, and why it took no more.
func (f *filler) record(share Share, n int) (int, error) {
	for count := range n {
		f.next++
		u := use(f.next, "", time.Minute)
		u.Share = share
		if err := f.Record(f.t.Context(), &u); err != nil {
			return count, err
		}
	}
	return n, nil
}

func (f *filler) fill(share Share, wantCount int, wantErr error) {
	f.t.Helper()
	if count, err := f.record(share, wantCount+1); count != wantCount || !errors.Is(err, wantErr) {
		f.t.Errorf("%v took %d and then got %v; want %d and %v", share, count, err, wantCount, wantErr)
	}
}

func TestShares(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &filler{Memory: NewMemory(1000), t: t}
		f.fill(Share{Named, "greedy"}, 800, errShareFull)
		f.fill(Share{Class: Discovered}, 100, errShareFull)
		f.fill(Share{Named, "modest"}, 100, errFull)
		f.sweepAll()
		if err := f.Record(t.Context(), new(use(1, "greedy", time.Minute))); !errors.Is(err, ErrReplayed) {
			t.Errorf("the oldest nonce of a full store gave %v", err)
		}
		time.Sleep(2 * time.Minute)
		f.sweepAll()
		f.fill(Share{Named, "greedy"}, 800, errShareFull)
	})
}

func TestRegistryAgentsLeaveRoomForNamedBots(t *testing.T) {
	f := &filler{Memory: NewMemory(1000), t: t}
	f.fill(Share{Registered, "a"}, 300, errShareFull)
	f.fill(Share{Registered, "b"}, 100, errRegistryFull)
	f.fill(Share{Class: Discovered}, 100, errShareFull)
	f.fill(Share{Named, "a"}, 400, errFull)
	if _, err := f.record(Share{Named, "partner"}, 30); err != nil {
		t.Error(err)
	}
	want := []ShareFill{
		{Share{Named, "a"}, 400, 400}, {Share{Named, "partner"}, 30, 100},
		{Share{Registered, "a"}, 300, 300}, {Share{Registered, "b"}, 100, 100}, {Share{Class: Discovered}, 100, 100},
	}
	if got := f.Fill(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// In whatever order one greedy named bot and any other agents come, a second named bot has a tenth.
func TestNamedBotIsNeverLockedOut(t *testing.T) {
	shares := []Share{{Named, "greedy"}, {Class: Discovered}}
	for i := range 4 {
		shares = append(shares, Share{Registered, fmt.Sprint(i)})
	}
	rapid.Check(t, func(r *rapid.T) {
		f := &filler{Memory: NewMemory(100), t: t}
		for range 12 {
			_, _ = f.record(rapid.SampledFrom(shares).Draw(r, "share"), rapid.IntRange(1, 100).Draw(r, "count"))
		}
		if count, err := f.record(Share{Named, "partner"}, 10); err != nil {
			r.Fatalf("the partner got %v after %d nonces, with %v", err, count, f.Fill())
		}
	})
}
