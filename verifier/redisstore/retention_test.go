package redisstore

import (
	"errors"
	"flag"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
)

// The property tests are the same on every run, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

// signed returns a signature that lives a minute, from a clock that is this far behind.
func signed(now time.Time, lag, skew time.Duration) *replay.Use {
	return &replay.Use{Created: now.Add(-lag), Expires: now.Add(time.Minute - lag), Skew: skew}
}

func TestSlowClockWithinALargeSkew(t *testing.T) {
	r := newRetention(started)
	for _, step := range []struct {
		uptime, lag time.Duration
		want        error
	}{
		{0, 5 * time.Minute, nil},
		{0, 30 * time.Minute, replay.ErrLate},
		{time.Hour, 30 * time.Minute, nil},
		{3 * time.Hour, time.Hour, nil},
		{3 * time.Hour, 2 * time.Hour, replay.ErrLate},
	} {
		now := started.Add(step.uptime)
		if _, err := r.ttl(signed(now, step.lag, time.Hour), now); !errors.Is(err, step.want) {
			t.Errorf("%v behind, after %v: got %v, want %v", step.lag, step.uptime, err, step.want)
		}
	}
}

// Through any reloads and restarts, a signature that passes finds its first use still on the server.
func TestNoRecordIsGoneWhileItsSignaturePasses(t *testing.T) {
	duration := rapid.SampledFrom([]time.Duration{0, time.Minute, 6 * time.Minute, 20 * time.Minute, time.Hour, 3 * time.Hour})
	rapid.Check(t, func(t *rapid.T) {
		now, skew := started, time.Duration(0)
		r, goneAt := newRetention(now), map[*replay.Use]time.Time{}
		for range 60 {
			switch rapid.SampledFrom([]string{"use", "wait", "reload", "restart"}).Draw(t, "step") {
			case "use":
				created := now.Add(skew - duration.Draw(t, "lag"))
				u := &replay.Use{Created: created, Expires: created.Add(duration.Draw(t, "life")), Skew: skew}
				if ttl, err := r.ttl(u, now); err == nil {
					goneAt[u] = now.Add(ttl)
				}
			case "wait":
				now = now.Add(duration.Draw(t, "wait"))
			case "reload":
				skew = duration.Draw(t, "skew")
			case "restart":
				r, skew = newRetention(now), duration.Draw(t, "skew")
			}
			for u, gone := range goneAt {
				u.Skew = skew
				if _, err := r.ttl(u, now); err == nil && now.After(gone) {
					t.Fatalf("%+v passed at %v, but was gone at %v", u, now, gone)
				}
			}
		}
	})
}
